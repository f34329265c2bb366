"""What no compiler checks in the sources."""

import re
import shutil
from collections import defaultdict

import pytest

from programs import ROOT

pytestmark = pytest.mark.quick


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
    assert ("dtrain", "Shard") in places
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
    "header", ["dtrain/train/run.hpp", "dtrain/schedule/config.hpp", "ATen/ATen.h", "../core/own.hpp"]
)
def test_a_crossed_layer_is_found(tmp_path, header):
    (tmp_path / "src/shards").mkdir(parents=True)
    (tmp_path / "src/shards/new.cpp").write_text(f'#include "dtrain/core/text.hpp"\n#include "{header}"\n')
    assert list(crossings(tmp_path)) == [f"src/shards/new.cpp includes {header}"]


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
    shutil.copy(ROOT / "tests/CMakeLists.txt", tmp_path / "tests")
    assert "tasks" not in modules_without_quick_tests(tmp_path)
    for path in tmp_path.glob("tests/tasks/test_*.py"):
        path.write_text(path.read_text().replace("pytest.mark.quick", "pytest.mark.long"))
    assert "tasks" in modules_without_quick_tests(tmp_path)
