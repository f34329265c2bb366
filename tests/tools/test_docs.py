"""The manual's links work, every page can be reached, and its table rows are short."""

import re
from collections import Counter
from functools import cache

import pytest

from programs import ROOT

pytestmark = pytest.mark.quick

LONGEST_ROW = 250
GENERATED_PAGE = "docs/reference/config.md"
FOLDERS_THAT_NAME_PAGES = ("src", "slurm", "tools", "configs", "packaging")


def pages(root):
    return [root / "README.md", *sorted((root / "docs").rglob("*.md"))]


def prose(page):
    """Returns a page without its fenced code, where `#` begins no heading and `[a](b)` is no link."""
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


@cache
def anchors(page):
    """Returns the anchors that GitHub gives a page's headings. A repeated heading gets -1, -2 and so on."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def links(page):
    """Yields each relative link as it is written, with the file and the anchor that it points to."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


def long_rows(root):
    return [
        f"{page.relative_to(root)}:{number}"
        for page in pages(root)
        if page != root / GENERATED_PAGE
        for number, line in enumerate(page.read_text().splitlines(), 1)
        if line.lstrip().startswith("|") and len(line) > LONGEST_ROW
    ]


def broken_links(root):
    return [
        f"{page.relative_to(root)}: {link}"
        for page in pages(root)
        for link, file, anchor in links(page)
        if not exists(file, anchor)
    ]


def broken_paths_in_sources(root):
    files = [file for folder in FOLDERS_THAT_NAME_PAGES for file in sorted((root / folder).rglob("*"))]
    return [
        f"{file.relative_to(root)}: {match[0]}"
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
        for match in re.finditer(r"(docs/[\w/-]+\.\w+)(?:#([\w-]+))?", file.read_text(errors="replace"))
        if not exists(root / match[1], match[2])
    ]


def unlinked_pages(root):
    linked = {file for page in pages(root) for _, file, _ in links(page) if file != page}
    return [str(page.relative_to(root)) for page in pages(root) if page not in {*linked, root / "README.md"}]


CHECKS = [long_rows, broken_links, broken_paths_in_sources, unlinked_pages]


@pytest.mark.parametrize("check", CHECKS)
def test_the_manual_has_no_fault(check):
    assert check(ROOT) == []


def row(length):
    return f"|{'×' * (length - 2)}|\n"


FAULTLESS_MANUAL = {
    "README.md": "[a](docs/guide.md#the-runseed-key) [b](https://example.org/x.md) `[c](code.md)`\n",
    "docs/guide.md": (
        "# The `run.seed` key\n## Limits\n## Limits\n```sh\n# comment\n[d](code.md)\n```\n"
        f"[e](#limits-1) [f](reference/config.md)\n{row(LONGEST_ROW)}"
    ),
    GENERATED_PAGE: f"[g](../guide.md)\n{row(LONGEST_ROW + 1)}",
    "src/a.cpp": '"see docs/guide.md#limits."\n',
}


@pytest.mark.parametrize(
    ("check", "file", "planted", "found"),
    [
        (long_rows, "README.md", row(LONGEST_ROW + 1), "README.md:2"),
        (long_rows, "docs/guide.md", row(LONGEST_ROW + 1), "docs/guide.md:10"),
        (broken_links, "README.md", "[`x`](guide.md)", "README.md: guide.md"),
        (broken_links, "README.md", "![x](docs/gone.png)", "README.md: docs/gone.png"),
        (broken_links, "README.md", "[x](docs/guide.md#gone)", "README.md: docs/guide.md#gone"),
        (broken_links, "docs/guide.md", "[x](#comment)", "docs/guide.md: #comment"),
        (broken_paths_in_sources, "slurm/a.sh", "# docs/gone.md.", "slurm/a.sh: docs/gone.md"),
        (broken_paths_in_sources, "src/a.cpp", "// docs/guide.md#gone", "src/a.cpp: docs/guide.md#gone"),
        (unlinked_pages, "docs/reference/new.md", "[itself](new.md)", "docs/reference/new.md"),
    ],
)
def test_a_planted_fault_is_the_only_one_found(tmp_path, check, file, planted, found):
    for name, text in (FAULTLESS_MANUAL | {file: FAULTLESS_MANUAL.get(file, "") + planted}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert {each: faults for each in CHECKS if (faults := each(tmp_path))} == {check: [found]}
