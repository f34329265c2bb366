"""What a job reads before it trains does not grow with its ranks, and nodes may have copies of the data."""

import json
import re
import shutil
from pathlib import Path

from experiments.start_up.tracing import count_calls, trace
from jobs import in_namespace, require_strace
from programs import (
    DTRAIN,
    MPIRUN,
    Run,
    assert_same_weights,
    error_of,
    execute,
    ragged_pairs,
    shard,
    train,
    train_flags,
    write_shards,
)
from user_models import LanguageModel, scripted, seeded

SHARDS = 24
# Opening a shard takes three calls: to check the file, for HDF5, and for reads that bypass HDF5.
OPENS = 3
ONE_STEP = {"run.device": "cpu", "run.stop_after": "1step", "batch.lanes": 3}


def make_shards(folder, seed=0, shards=SHARDS):
    lines = [" ".join(map(str, tokens)) for tokens in ragged_pairs(10 * SHARDS, seed)[0]]
    Path("lines.txt").write_text("\n".join(lines) + "\n")
    shard("text", "lines.txt", "lines.txt", "--tokens", "word", "--shards", shards, "--out", folder)
    return Path(folder).absolute()


def make_plain_files():
    Path("data").mkdir()
    return write_shards("data/plain", *ragged_pairs(10 * SHARDS), sizes=[10] * SHARDS)


def calls(arguments, ranks, wrapper=()):
    require_strace()
    return trace(arguments, ranks, Path("data").absolute(), wrapper)


def training_calls(keys, ranks, wrapper=()):
    return calls(train_flags(keys | ONE_STEP, Path(f"run-{ranks}").absolute()), ranks, wrapper)


def test_each_call_in_the_folder_is_counted_as_its_kind():
    lines = [
        'openat(AT_FDCWD</>, "/data/a.h5", O_RDONLY) = 5</data/a.h5>',
        'newfstatat(5</data/a.h5>, "", {st_mode=S_IFREG|0644, st_size=9, ...}, AT_EMPTY_PATH) = 0',
        'access("/data/b.h5", F_OK) = -1 ENOENT (No such file or directory)',
        'pread64(5</data/a.h5>, ""..., 512, 0)     = 9',
        'read(6</etc/hosts>, ""..., 512) = 100',
        "getdents64(4</data>, 0x1 /* 3 entries */, 32768) = 72",
        "getdents64(4</data>, 0x1 /* 0 entries */, 32768) = 0",
    ]
    assert count_calls(lines, Path("/data")) == {"opens": 1, "stats": 2, "listings": 1, "bytes": 9}


def test_three_ranks_read_no_more_than_one_to_begin_or_to_resume(recipes):
    shards = make_shards("data/shards")
    keys = recipes["transformer"] | {"data.train": shards, "data.valid": shards}
    alone = training_calls(keys, 1)
    assert alone["listings"] == 2
    assert alone["opens"] >= 2 * OPENS * SHARDS
    together = training_calls(keys, 3)
    # Rank 0 opens the few shards that have the dry run's samples, which are in other ranks' shares too.
    assert together["listings"] == 2
    assert all(together[kind] <= 1.2 * alone[kind] for kind in alone), (alone, together)
    more_lanes = keys | ONE_STEP | {"batch.lanes": 6, "run.stop_after": "2steps"}
    resumed = calls([*train_flags(more_lanes, Path("run-3").absolute()), "--accept-changes"], 3)
    assert Run("run-3").column("end", "step")[-1] > 1
    assert all(resumed[kind] <= 1.2 * alone[kind] for kind in alone), (alone, resumed)


def test_three_ranks_list_each_of_several_datasets_once(recipes):
    several = f"{make_plain_files()}/*.h5, {make_shards('data/shards')}"
    counts = training_calls(recipes["transformer"] | {"data.train": several, "data.weights": "1, 0.5"}, 3)
    assert counts["listings"] == 2
    # A plain file is opened for its size, and then for its samples.
    assert counts["opens"] / OPENS <= 1.2 * 3 * SHARDS


def test_only_one_rank_looks_for_the_fields_of_plain_files_and_none_reads_all_lengths():
    keys = {"task": "script", "model.file": scripted(seeded(LanguageModel)), "batch.tokens": 60}
    keys |= {"data.train": make_plain_files() / "*.h5", "bucket.count": 3}
    alone, together = training_calls(keys, 1), training_calls(keys, 3)
    assert together["listings"] == alone["listings"]
    assert all(together[kind] <= 1.3 * alone[kind] for kind in alone), (alone, together)


def test_a_rank_with_more_shards_than_it_may_keep_open_reads_each_once(recipes):
    keys = recipes["transformer"] | {"data.train": make_shards("data/shards", shards=60)}
    # A rank keeps one shard open for every eight descriptors that it may have.
    counts = training_calls(keys, 1, wrapper=["prlimit", "--nofile=128"])
    # The dry run needs a few shards again.
    assert 60 <= counts["opens"] / OPENS <= 70


def test_nodes_that_share_the_data_list_it_once_for_a_run_that_inherits_its_fields(recipes):
    keys = recipes["transformer"] | {"data.train": make_shards("data/shards")}
    keys |= {"model.init": train(keys | ONE_STEP).latest.absolute()}
    own_host = in_namespace(["--uts"], "hostname node-$$")
    # The first listing is for the names of the fields.
    assert training_calls(keys, 3, own_host)["listings"] == 2


def test_eval_predict_and_doctor_list_the_data_once_and_share_its_scan(recipes):
    data = make_plain_files()
    model = train(recipes["transformer"] | ONE_STEP | {"data.train": data}).folder.absolute()
    commands = [
        ["eval", model, "--data", data],
        ["predict", model, "--data", data],
        ["doctor", "--data.train", data, "--run.dir", Path("doctor").absolute()],
    ]
    for command in commands:
        counts = calls(command, 3)
        assert counts["listings"] == 1, command
        # A plain file is opened for its size, and then for its samples. In predict, rank 0 has all of these
        # few samples to itself.
        assert 2 * SHARDS <= counts["opens"] / OPENS <= 3 * SHARDS, command


def test_in_eval_a_rank_reads_from_few_shards_and_the_scores_do_not_depend_on_the_ranks(recipes):
    require_strace()
    data = write_shards("many", *ragged_pairs(64 * 20), sizes=[20] * 64)
    model = train(recipes["transformer"] | ONE_STEP).folder
    command = [DTRAIN, "eval", model, "--data", data, "--json", "--run.threads", 1]
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "openat", "-o", "opens"]
    shared = execute(*MPIRUN, "-n", 3, *command, ":", "-n", 1, *traced, *command)
    assert 16 <= len(set(re.findall(r"part-\d+", Path("opens").read_text()))) <= 33
    scores = [json.loads(done.stdout) | {"seconds": 0} for done in (shared, execute(*command))]
    assert scores[0] == scores[1]
    assert scores[0]["count"] == 64 * 20


def on_two_copies(keys, first, second, status=0):
    ranks = [["-n", 1, DTRAIN, *train_flags(keys | {"data.train": copy})] for copy in (first, second, second)]
    return execute(*MPIRUN, *ranks[0], ":", *ranks[1], ":", *ranks[2], status=status)


def test_ranks_may_have_copies_of_the_data_under_other_names(recipes):
    keys = recipes["transformer"] | {"run.reproducible": "true", "run.stop_after": "6steps"}
    plain = make_plain_files()
    Path("elsewhere").mkdir()
    for path in plain.iterdir():
        shutil.copy(path, f"elsewhere/{path.stem}-copy.h5")
    on_two_copies(keys, plain, "elsewhere/*.h5")
    assert_same_weights(Run("run").weights(), train(keys | {"data.train": plain}, "one", ranks=3).weights())


def test_a_copy_that_is_missing_or_has_other_samples_is_refused(recipes):
    shards = make_shards("data/shards")
    make_shards("other", seed=1)
    make_shards("fewer", shards=3)
    for copy, message in {
        "absent": "on rank 1: cannot read the dataset absent",
        "other": "on rank 1: other has other samples here than on rank 0",
        "fewer": "on rank 1: fewer has 3 files here, but 24 on another rank",
    }.items():
        assert message in error_of(on_two_copies(recipes["transformer"], shards, copy, status=2))


def test_a_node_whose_own_disk_lacks_the_data_under_the_same_path_is_named(recipes):
    arguments = [DTRAIN, *train_flags(recipes["transformer"] | {"data.train": make_shards("data/shards")})]
    empty_disk = in_namespace(["--uts", "--mount"], "hostname other; mount -t tmpfs none data/shards")
    done = execute(*MPIRUN, "-n", 1, *arguments, ":", "-n", 1, *empty_disk, *arguments, status=2)
    assert f"on rank 1: {Path('data/shards').absolute()} has no *.h5 files" in error_of(done)
