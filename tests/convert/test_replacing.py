"""dtrain-shard loses neither the dataset that it replaces nor any file of the user's."""

import os
import shutil
import signal
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest

from audio_files import noise, write_wav
from image_files import write_file
from programs import ROOT, SHARD, error_of, finish, read_field, shard, start
from shard_files import same_files, texts

BOTH = ["--valid-fraction", 0.5, "--valid-out", "valid", "--out", "train", "--threads", 1]


@pytest.fixture(autouse=True)
def _lexicons(_work_in_scratch):
    for name in ("old", "new"):
        Path(name).write_text("".join(f"{name}{i} AH\n" for i in range(20)))


def datasets():
    """Returns the contents of the visible files in both output folders."""
    return {path: path.read_bytes() for name in ("train", "valid") for path in Path(name).glob("[!.]*")}


def faulty_rename(number, fault):
    return {
        "LD_PRELOAD": str(ROOT / "build/current/libfaulty-file-system.so"),
        "FAULT_RENAME": f"{number} {fault:d}",
    }


@pytest.mark.parametrize("fault", [0, signal.SIGTERM, signal.SIGKILL], ids=["error", "term", "kill"])
def test_a_fault_at_any_rename_leaves_both_old_datasets_or_both_new_ones(fault):
    replace = ["lexicon", "new", *BOTH, "--force"]
    shard(*replace)
    new = datasets()
    shard("lexicon", "old", *BOTH, "--force", "--shards", 2)
    old = datasets()
    outcomes = set()
    for number in count(1):
        if finish(start(SHARD, *replace, env=faulty_rename(number, fault))).returncode == 0:
            break
        if fault == signal.SIGKILL and not Path("train/manifest.json").exists():
            assert "has not finished" in error_of(shard("verify", "train", status=2))
            assert "already holds a dataset" in error_of(shard(*replace[:-1], status=2))
            outcomes.add("restored")
        assert datasets() in (old, new), number
        outcomes.add("old" if datasets() == old else "new")
        for name in ("train", "valid"):
            shutil.rmtree(name)
        for path, contents in old.items():
            write_file(path, contents)
    assert datasets() == new
    assert (
        outcomes == {0: {"old"}, signal.SIGTERM: {"old", "new"}, signal.SIGKILL: {"old", "restored"}}[fault]
    )


def test_a_first_conversion_that_is_killed_at_its_last_rename_needs_no_force():
    env = faulty_rename(1, signal.SIGKILL) | {"FAULT_PATH": "train/manifest.json"}
    shard("lexicon", "new", *BOTH, env=env, status=-signal.SIGKILL)
    assert "already holds" in error_of(shard("lexicon", "old", "--out", "valid", status=2))
    shard("lexicon", "new", *BOTH)
    assert len(texts("train") + texts("valid")) == 20
    assert sorted(os.listdir("valid")) == ["manifest.json", "shard-0000.h5"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("shard-0000.h5", "the start of an upload"),
        ("skipped-samples.txt", "my list"),
        ("manifest.json", '{"folder": "dtrain-shards"}'),
    ],
)
def test_a_users_file_with_one_of_the_tools_names_is_kept(name, contents):
    write_file(f"data/{name}", contents.encode())
    assert name in error_of(shard("lexicon", "new", "--out", "data", "--force", status=2))
    assert Path("data", name).read_text() == contents


def test_force_replaces_damaged_shards_but_keeps_a_copy_that_the_manifest_does_not_list():
    shard("lexicon", "old", "--out", "data")
    shutil.copy("data/shard-0000.h5", "data/shard-0000-kept.h5")
    Path("data/shard-0000.h5").write_text("damaged")
    assert "kept.h5" in error_of(shard("lexicon", "new", "--out", "data", "--force", status=2))
    Path("data/shard-0000-kept.h5").rename("data/.kept.h5")
    write_file("data/.unfinished/notes.txt", b"mine")
    shard("lexicon", "new", "--out", "data", "--force")
    assert ("new0", "AH") in texts("data")
    assert os.listdir("data/.unfinished") == ["notes.txt"]


def test_a_file_that_arrives_during_the_conversion_is_kept():
    os.mkfifo("pipe")
    process = start(SHARD, "lexicon", "pipe", "--out", "data")
    with open("pipe", "w") as pipe:
        Path("data/mine.h5").write_text("mine")
        pipe.write("a AH\n")
    assert "mine.h5 was not written by dtrain-shard" in error_of(finish(process))
    assert os.listdir("data") == ["mine.h5"]


def test_a_folder_is_recognised_by_any_path_to_it():
    shard("lexicon", "old", "--out", "data")
    Path("link").symlink_to("data")
    assert "already holds" in error_of(shard("lexicon", "new", "--out", "absent/../link", status=2))
    assert ("old0", "AH") in texts("link")
    Path("valid").symlink_to("train")
    assert "its own folder" in error_of(shard("lexicon", "new", *BOTH, status=2))


def test_the_list_of_skipped_samples_is_not_replaced_while_it_is_the_source():
    Path("bad").write_text("a AH\nlonely\n")
    shard("lexicon", "bad", "--out", "data", "--skip-bad")
    done = shard("lexicon", "data/skipped-samples.txt", "--out", "data", "--force", status=2)
    assert "is read from" in error_of(done)


def test_a_closed_output_does_not_spoil_the_dataset():
    shard("lexicon", "new", "--out", "whole")
    shard("lexicon", "new", "--out", "data", preexec_fn=lambda: os.closerange(0, 3))
    assert same_files("whole", "data")
    os.mkfifo("pipe")
    process = start(SHARD, "lexicon", "pipe", "--out", "piped")
    with open("pipe", "w") as pipe:
        process.send_signal(signal.SIGPIPE)
        pipe.write(Path("new").read_text())
    finish(process)
    assert same_files("whole", "piped")


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_earlier_work_is_not_reused_after_a_change_in_a_file_behind_the_source(kind):
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource("values.h5", "x", (3,))
    with h5py.File("view.h5", "w") as file:
        file["target"] = [0, 0, 0]
        if kind == "link":
            file["input"] = h5py.ExternalLink("values.h5", "x")
        else:
            file.create_virtual_dataset("input", layout)
    for value, flags in [(1, ["--part", "1/2"]), (2, [])]:
        with h5py.File("values.h5", "w") as file:
            file["x"] = np.full(3, value)
        os.utime("values.h5", (value, value))
        shard("hdf5", "view.h5", "--out", "data", *flags)
    assert read_field(Path("data"), "input") == [2, 2, 2]


def test_earlier_work_is_not_reused_after_a_change_in_a_file_that_a_command_reads():
    write_file("kaldi/wav.scp", b"a cat 'a b.wav' |\n")
    write_file("kaldi/text", b"a yes\n")
    for seconds, flags in [(0.1, ["--part", "1/2"]), (0.2, [])]:
        write_wav("a b.wav", noise(seconds))
        shard("audio", "kaldi", "--allow-commands", "--out", "data", *flags)
    # Windows of 25 ms begin every 10 ms.
    assert len(read_field(Path("data"), "input")[0]) == 18
