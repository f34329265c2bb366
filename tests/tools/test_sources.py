"""What no compiler checks in the sources."""

import re
import shutil
from collections import Counter, defaultdict

import pytest

from programs import ROOT

pytestmark = pytest.mark.quick

CPP = (".cpp", ".hpp", ".cu", ".cuh", ".h")


def test_no_two_headers_define_one_type():
    """The linker would silently give both the same destructor."""
    places = defaultdict(list)
    for header in [*(ROOT / "include").rglob("*.hpp"), *(ROOT / "src").rglob("*.hpp")]:
        text = header.read_text()
        namespace = "".join(re.findall(r"^namespace ([\w:]+)", text, re.MULTILINE)[:1])
        for name in re.findall(
            r"^(?:struct|class|enum class) (\w+)(?: final)?(?: : .*)? \{", text, re.MULTILINE
        ):
            places[namespace, name].append(header)
    assert ("dtrain::shards", "Shard") in places
    assert {name: headers for name, headers in places.items() if len(headers) > 1} == {}


def layers():
    """Each module's row in the top CMakeLists.txt."""
    (rows,) = re.findall(r"foreach\(module\n(.*?)\)", (ROOT / "CMakeLists.txt").read_text(), re.DOTALL)
    return {module: number for number, row in enumerate(rows.splitlines()) for module in row.split()}


def crossings(root):
    """Includes of a module that is in no higher row, of another's private header, or of Torch too early."""
    row = layers()
    for source in sorted([*root.glob("src/**/*.?pp"), *root.glob("include/dtrain/*/**/*.hpp")]):
        parts = source.relative_to(root).parts
        module = parts[1] if parts[0] == "src" else parts[2]
        for header in re.findall(r'^#include ["<](.*)[">]', source.read_text(), re.MULTILINE):
            first, _, rest = header.partition("/")
            used = rest.partition("/")[0]
            if (
                (first == "dtrain" and used != module and row.get(used, row["tasks"]) >= row[module])
                or (first in row and first != module)
                or (first in ("ATen", "c10", "torch") and row[module] < row["device"])
                or (
                    first == ".."
                    and not (source.parent / header).resolve().is_relative_to(root / "src" / module)
                )
            ):
                yield f"{source.relative_to(root)} includes {header}"


def test_modules_depend_one_way():
    assert set(layers()) == {folder.name for folder in (ROOT / "src").iterdir()}
    assert list(crossings(ROOT)) == []


@pytest.mark.parametrize(
    "header",
    ["dtrain/run/run.hpp", "dtrain/schedule/config.hpp", "ATen/ATen.h", "../core/own.hpp", "core/own.hpp"],
)
def test_a_crossed_layer_is_found(tmp_path, header):
    (tmp_path / "src/shards").mkdir(parents=True)
    (tmp_path / "src/shards/new.cpp").write_text(f'#include "dtrain/core/text.hpp"\n#include "{header}"\n')
    assert list(crossings(tmp_path)) == [f"src/shards/new.cpp includes {header}"]


def code_of(root):
    """The text of each C++ file of the product, without its comments, by its path in the checkout."""
    paths = [path for path in [*root.glob("src/**/*"), *root.glob("include/**/*")] if path.suffix in CPP]
    return {str(path.relative_to(root)): re.sub(r"//.*", "", path.read_text()) for path in paths}


def crowded_folders(root):
    sources = [
        path
        for top in ("src", "include", "tests", "tools", "slurm")
        for path in (root / top).rglob("*")
        if path.suffix in (*CPP, ".py", ".sh")
    ]
    counts = Counter(str(path.parent.relative_to(root)) for path in sources)
    return sorted(folder for folder, count in counts.items() if count > 20)


def test_no_folder_has_more_than_twenty_source_files(tmp_path):
    assert crowded_folders(ROOT) == []
    (tmp_path / "src/heap").mkdir(parents=True)
    for number in range(21):
        assert crowded_folders(tmp_path) == []
        (tmp_path / f"src/heap/{number}.cpp").touch()
    assert crowded_folders(tmp_path) == ["src/heap"]


def misplaced(root):
    """Each word that only some folders may use, with the files outside them that use it."""
    rules = {
        r"\bConfig\b(?!</)": ("src/run/config/", "include/dtrain/run/config/", "src/app/"),
        r"\bRole::": ("src/tasks/", "include/dtrain/tasks/"),
        r'[=!]= "(classify|regress|seq2seq|ctc|detect|script)"': (),
        r'[=!]= "(mlp|cnn|resnet\d+|transformer|conformer|yolo)"': (),
        r'[=!]= "(sgd|adam|adamw|lars|lamb|muon)"': (),
    }
    return [
        f"{path} has {found[0]}"
        for path, code in code_of(root).items()
        for pattern, folders in rules.items()
        if not path.startswith(folders) and (found := re.search(pattern, code))
    ]


def test_general_code_knows_neither_the_whole_config_nor_any_kind_by_name():
    assert misplaced(ROOT) == []


@pytest.mark.parametrize("code", ["Config", "Role::", '== "ctc"', '!= "resnet50"', '== "lamb"'])
def test_a_misplaced_word_is_found(tmp_path, code):
    (tmp_path / "src/train").mkdir(parents=True)
    (tmp_path / "src/train/new.cpp").write_text(f"BatchConfig a; // Config\nx {code} y;\n")
    assert misplaced(tmp_path) == [f"src/train/new.cpp has {code}"]


def unused_public_headers(root):
    """Headers under include/ that neither plugin.hpp nor another module's source reaches."""
    uses = {path: re.findall(r'#include "(dtrain/.*)"', code) for path, code in code_of(root).items()}
    public = {path for path in uses if path.startswith("include/")}
    reached = {"include/dtrain/plugin.hpp"} | {
        f"include/{header}"
        for path, headers in uses.items()
        for header in headers
        if path.replace("include/dtrain", "src").split("/")[1] != header.split("/")[1]
    }
    while more := {f"include/{header}" for path in reached & public for header in uses[path]} - reached:
        reached |= more
    return sorted(public - reached)


def test_a_header_is_public_only_if_another_module_needs_it(tmp_path):
    assert unused_public_headers(ROOT) == []
    for folder in ("include/dtrain/h5", "src/h5"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "include/dtrain/h5/own.hpp").touch()
    (tmp_path / "src/h5/own.cpp").write_text('#include "dtrain/h5/own.hpp"')
    assert unused_public_headers(tmp_path) == ["include/dtrain/h5/own.hpp"]


def modules_without_quick_tests(root):
    """`app` is left out, since it is the two programs themselves, which every launch runs."""
    with_unit_tests = re.findall(r"(\w+)/\w+_test\.cpp", (root / "tests/CMakeLists.txt").read_text())
    with_quick_programs = [
        path.parent.name for path in root.glob("tests/*/test_*.py") if "pytest.mark.quick" in path.read_text()
    ]
    return sorted(layers().keys() - {"app", *with_unit_tests, *with_quick_programs})


def test_every_module_has_tests_in_the_quick_suite():
    assert modules_without_quick_tests(ROOT) == []


def test_a_module_whose_tests_are_all_slow_is_found(tmp_path):
    shutil.copytree(ROOT / "tests/tasks", tmp_path / "tests/tasks")
    (tmp_path / "tests/CMakeLists.txt").touch()
    assert "tasks" not in modules_without_quick_tests(tmp_path)
    for path in tmp_path.glob("tests/tasks/*_test.cpp"):
        path.unlink()
    for path in tmp_path.glob("tests/tasks/test_*.py"):
        path.write_text(path.read_text().replace("pytest.mark.quick", "pytest.mark.long"))
    assert "tasks" in modules_without_quick_tests(tmp_path)
