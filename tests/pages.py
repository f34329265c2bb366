"""Follows a page of the manual as a reader would, by running its code blocks in order."""

import re
from pathlib import Path

from programs import ROOT, execute

# A page's mpirun has no --oversubscribe, and the machine under test may have fewer cores than it has ranks.
OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def code_blocks(page, since=None, until=None):
    """The language and the text of each fenced block of a page in docs/, or between two of its headings."""
    text = (ROOT / "docs" / page).read_text()
    text = text[since and text.index(since) : until and text.index(until)]
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def apart(blocks):
    """Gives each Python block an interpreter of its own, for a page where each has its own imports."""
    return [
        ("sh", f"python - <<'END'\n{code}END") if language == "python" else (language, code)
        for language, code in blocks
    ]


def assert_shows(output, expected):
    """Each expected line must be a whole line of the output, in the same order. A … matches any text."""
    remaining = iter(output.splitlines())
    for line in expected.splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert any(re.fullmatch(pattern, printed) for printed in remaining), f"no {line!r} in:\n{output}"


def follow(blocks, cluster):
    """Runs the sh and python blocks. A text block is checked against the output of the block before it."""
    for name in ("dtrain", "dtrain-shard", "slurm"):
        Path(name).symlink_to(ROOT / name)
    script, output = "", ""
    for language, code in blocks:
        if language == "text":
            assert_shows(output, code)
        elif language == "python":
            # A reader types all Python blocks into one interpreter, so each needs those before it.
            script += f"{code}\n"
            Path("typed.py").write_text(script)
            output = execute("python", "typed.py").stdout
        elif "sbatch" in code:
            output = cluster.run("bash", "-e", "-c", code).stdout
        else:
            output = execute("bash", "-e", "-c", code, env=OVERSUBSCRIBE).stdout
