"""What `cmake --install` puts in place, used from outside the checkout, and what the packages declare."""

import re
from pathlib import Path

import pytest
import tomllib
import yaml

from bundle.libraries import loader_of
from cuda_build import assert_nvrtc_compiled, build_nvrtc_probe, has_cuda
from programs import ROOT, Run, execute, launcher
from sharing import shared_fixture


@shared_fixture
def prefix(folder):
    execute("cmake", "--install", ROOT / "build/current", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.mark.quick
def test_the_installed_program_trains_the_default_recipe_from_its_own_data(prefix):
    program = prefix / "bin/dtrain"
    assert str(ROOT / "build") not in execute("ldd", program).stdout
    run = Run("run", execute(*launcher(2), program, "--run.dir", "run", "--run.stop_after", "3steps"))
    assert run.column("step", "step")[-1] == 3
    assert str(prefix / "share/dtrain/data/cmudict/train") in Path("run/config.ini").read_text()
    assert "Carnegie Mellon" in (prefix / "share/dtrain/data/cmudict/LICENSE").read_text()
    assert (prefix / "share/dtrain/configs/g2p.ini").read_text() == (ROOT / "configs/g2p.ini").read_text()


@pytest.mark.quick
def test_nvrtc_compiles_within_the_built_and_the_installed_program(prefix):
    if not has_cuda():
        assert "libnvrtc" not in execute("readelf", "--dynamic", prefix / "bin/dtrain").stdout
        return
    build_nvrtc_probe("probe.so")
    for program in (ROOT / "dtrain", prefix / "bin/dtrain"):
        # Ignore the loader's cache and path, where a CUDA toolkit could supply an NVRTC that dtrain lacks.
        loader = [loader_of(program), "--inhibit-cache", "--preload", "./probe.so"]
        assert_nvrtc_compiled(execute(*loader, program, "--version", env={"LD_LIBRARY_PATH": None}).stdout)


def test_the_installed_job_scripts_find_the_installed_program(prefix):
    script = 'root=$0/share/dtrain; . "$root/slurm/job/environment.sh"; echo "$dtrain"'
    assert Path(execute("bash", "-c", script, prefix).stdout.strip()).samefile(prefix / "bin/dtrain")
    assert "sbatch" in execute(prefix / "share/dtrain/slurm/train.sh", "--help").stdout


def test_bash_completes_commands_and_flags(prefix):
    def offered(program, *words):
        script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _dtrain_complete; echo "${COMPREPLY[@]}"'
        completion = prefix / "share/bash-completion/completions" / program
        return execute("bash", "-c", script, completion, prefix / "bin" / program, *words).stdout.split()

    assert offered("dtrain", "p") == ["plan", "predict", "probe"]
    assert offered("dtrain", "--optim.l") == offered("dtrain", "plan", "--optim.l") == ["--optim.lr"]
    assert offered("dtrain", "eval", "run", "--js") == ["--json"]
    assert offered("dtrain", "eval", "run", "--optim") == offered("dtrain", "--config", "") == []
    assert offered("dtrain-shard", "i") == ["idx", "images", "inspect"]
    assert offered("dtrain-shard", "lexicon", "--no") == ["--no-stress", "--no-variants"]


def conda_recipe():
    return yaml.safe_load((ROOT / "packaging/conda/recipe.yaml").read_text())


def python_project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.quick
def test_the_programs_the_packages_and_the_newest_release_note_have_one_version():
    (version,) = re.findall(r"project\(dtrain VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert execute(ROOT / "dtrain", "--version").stdout.startswith(f"dtrain {version}\n")
    assert execute(ROOT / "dtrain-shard", "--version").stdout == f"dtrain-shard {version}\n"
    assert python_project()["version"] == version
    assert conda_recipe()["context"]["version"] == version
    assert re.findall(r"(?m)^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text())[0] == version


@pytest.mark.quick
def test_the_python_package_needs_the_same_from_conda_as_from_pip():
    project = python_project()
    (output,) = (one for one in conda_recipe()["outputs"] if one["package"]["name"] == "dtrain-python")
    needs = {need.replace(" ", "").replace("pytorch", "torch") for need in output["requirements"]["run"]}
    assert needs == {*project["dependencies"], f"python{project['requires-python']}"}


def test_the_package_check_deletes_nothing_in_a_folder_that_is_not_its_own():
    Path("work/source").mkdir(parents=True)
    done = execute(ROOT / "tools/package-check.sh", "--work", "work", "clone", status=2)
    assert "Give a new folder" in done.stderr
    assert list(Path("work").rglob("*")) == [Path("work/source")]
