"""Each sample's result from eval --out, and the details and the streaming of predict."""

import csv
import json
from itertools import product
from pathlib import Path

import h5py
import jiwer
import numpy as np
import pytest
import sacrebleu
import torch
import torch.nn.functional as F

from dtrain import load_model
from dtrain.inference.search import Settings, search_nbest
from dtrain.models.transformer import END, START, pad_tokens
from programs import (
    DTRAIN,
    ROOT,
    dtrain,
    error_of,
    finish,
    flags,
    ragged_pairs,
    read_field,
    start,
    train,
    write_shards,
)
from sharing import shared_fixture

PRONOUNCER = ROOT / "tests/formats/v1/run"


@shared_fixture
def reverser(folder, recipes):
    valid = write_shards(folder / "valid", *ragged_pairs(70, seed=1, longest=6), sizes=[40, 30])
    keys = {"data.valid": valid, "valid.metric": "chrf", "valid.every": "2epochs", "optim.lr": 0.005}
    return train(recipes["transformer"] | keys, folder / "run")


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def results(run, out="rows.jsonl", *arguments, ranks=1):
    """Returns eval's scores and the text of its file."""
    done = dtrain("eval", run.folder, "--json", "--run.threads", 1, "--out", out, *arguments, ranks=ranks)
    return json.loads(done.stdout), Path(out).read_text(errors="replace")


def column(rows, name):
    return [row[name] for row in rows]


def as_text(sequences):
    return [" ".join(map(str, ids)) for ids in sequences]


def lists_in(group, keys):
    """Reads a group of an HDF5 file back into each row's list of objects."""
    items = [
        {
            key: value.decode() if isinstance(value, bytes) else value
            for key, value in zip(keys, row, strict=True)
        }
        for row in zip(*(group[key][:] for key in keys), strict=True)
    ]
    return [items[begin:end] for begin, end in zip(group["offsets"][:-1], group["offsets"][1:], strict=True)]


def test_translations_have_sacrebleus_chrf_in_the_order_of_the_samples_on_any_ranks(reverser):
    scores, text = results(reverser)
    assert results(reverser, "three.jsonl", ranks=3)[1] == text
    rows, valid = objects(text), reverser.folder.parent / "valid"
    assert column(rows, "name")[39:41] == [f"{valid}/part-000.h5:39", f"{valid}/part-001.h5:0"]
    assert column(rows, "reference") == as_text(read_field(valid, "target"))
    assert column(rows, "output") == dtrain("predict", reverser.folder, valid).stdout.splitlines()
    each = [sacrebleu.sentence_chrf(row["output"], [row["reference"]]).score for row in rows]
    assert column(rows, "chrf") == pytest.approx(each)
    expected = sacrebleu.corpus_chrf(column(rows, "output"), [column(rows, "reference")]).score
    assert [scores["chrf"], reverser.column("valid", "chrf")[-1]] == pytest.approx([expected] * 2)
    assert 5 < expected < 95
    scores, _ = results(reverser, "short.h5", "--decode.max_ratio", 0, "--decode.max_extra", 2)
    with h5py.File("short.h5") as file:
        assert 0 < file["cut_short"][:].mean() == scores["cut_short"] < 1


def test_utterances_have_jiwers_errors_which_add_up_to_the_rates(recipes, speech):
    run = train(recipes["conformer"] | {"data.valid": speech, "optim.lr": 1e-4, "schedule.length": "1step"})
    scores, text = results(run)
    rows = objects(text)
    assert column(rows, "reference") == as_text(read_field(speech, "target"))
    theirs = jiwer.process_words(column(rows, "reference"), column(rows, "output"))
    edits = [sum(column(rows, name)) for name in ("substitutions", "deletions", "insertions")]
    assert edits == [theirs.substitutions, theirs.deletions, theirs.insertions]
    assert scores["wer"] == sum(edits) / sum(column(rows, "words"))
    assert scores["cer"] == sum(column(rows, "character_errors")) / sum(column(rows, "characters"))
    results(run, "rows.h5", ranks=2)
    with h5py.File("rows.h5") as file:
        assert lists_in(file["alignment"], ("edit", "reference", "output")) == column(rows, "alignment")
        assert file["insertions"][:].tolist() == column(rows, "insertions")


def test_a_classifiers_rows_are_pytorchs(recipes, images):
    run = train(recipes["cnn"] | {"data.valid": images, "schedule.length": "5steps"})
    scores, text = results(run, "rows.csv")
    rows, model = list(csv.DictReader(text.splitlines())), load_model(run.folder)
    logits = model(*model.preprocess(read_field(images, "input"))).detach()
    labels = torch.tensor(read_field(images, "target"))
    assert [int(row["reference"]) for row in rows] == labels.tolist()
    assert [int(row["output"]) for row in rows] == logits.argmax(1).tolist()
    losses = F.cross_entropy(logits, labels, reduction="none").tolist()
    assert [float(row["loss"]) for row in rows] == pytest.approx(losses, abs=1e-4)
    assert scores["accuracy"] == pytest.approx(1 - np.mean([int(row["errors"]) for row in rows]))


def test_a_regressions_rows_are_in_the_datas_units(recipes, vectors):
    run = train(recipes["mlp"] | {"data.valid": vectors})
    scores, _ = results(run, "rows.h5")
    targets = np.array(read_field(vectors, "target"))
    outputs = np.array(load_model(run.folder).predict(read_field(vectors, "input")))
    with h5py.File("rows.h5") as file:
        np.testing.assert_allclose(file["reference"], targets, atol=1e-5)
        np.testing.assert_allclose(file["output"], outputs, atol=1e-4)
        np.testing.assert_allclose(file["mae"], np.abs(outputs - targets).mean(1), atol=1e-4)
        assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(file["rmse"][:] ** 2)))


def test_a_language_models_rows_add_up_to_its_loss(recipes, reverser):
    valid = reverser.folder.parent / "valid"
    run = train(recipes["transformer"] | {"task": "lm", "data.valid": valid, "schedule.length": "5steps"})
    scores, text = results(run)
    rows, inputs = objects(text), read_field(valid, "input")
    assert column(rows, "text") == as_text(inputs)
    assert column(rows, "tokens") == [len(ids) - 1 for ids in inputs]
    total = sum(row["loss"] * row["tokens"] for row in rows if row["tokens"])
    assert scores["loss"] == pytest.approx(total / scores["tokens"], rel=1e-5)


def test_a_task_with_no_rows_refuses_out_and_leaves_no_file(recipes, boxes):
    train(recipes["yolo"] | {"schedule.length": "1step"})
    done = dtrain("eval", "run", "--data", boxes, "--out", "rows.csv", status=2)
    assert "scores a dataset only as a whole" in error_of(done)
    assert [path.name for path in Path().iterdir()] == ["run"]


@torch.no_grad()
def every_output(model, source, limit, alpha):
    """Scores each sequence of up to `limit` of the six tokens by teacher forcing, and sorts them."""
    scored = []
    for tokens in (ids for length in range(limit + 1) for ids in product(range(6), repeat=length)):
        prefix = pad_tokens([torch.tensor(tokens)], before=[START])
        scores = model(pad_tokens([source], after=[END]), prefix)[0].log_softmax(1)
        last = scores[-1, END:].max() if len(tokens) == limit else scores[-1, END]
        total = scores[:-1].gather(1, prefix[0, 1:, None]).sum() + last
        scored.append((total.item() / ((6 + len(tokens)) / 6) ** alpha, list(tokens)))
    return sorted(scored, reverse=True)


def test_a_wide_beams_lists_are_an_exhaustive_searchs_in_dtrain_and_in_python(reverser):
    model = load_model(reverser.folder)
    sources = [torch.tensor(ids) for ids in ([3], [1, 4], [5, 0, 2], [2, 2, 1, 0, 3])]
    settings = Settings(beam=43, nbest=43, length_penalty=1.5, max_ratio=0, max_extra=2)
    keys = flags({f"decode.{name}": value for name, value in vars(settings).items()})
    done = dtrain("predict", reverser.folder, *as_text(ids.tolist() for ids in sources), "--json", *keys)
    in_python = search_nbest(model, sources, settings)
    for source, row, listed in zip(sources, objects(done.stdout), in_python, strict=True):
        expected = [
            (pytest.approx(score, abs=1e-4), ids) for score, ids in every_output(model, source, 2, 1.5)
        ]
        assert listed == expected
        assert row["hypotheses"] == [{"text": as_text([ids])[0], "score": score} for score, ids in expected]
        assert row["hypotheses"][0] == {"text": row["text"], "score": row["score"]}


def test_a_file_of_many_blocks_keeps_its_order_and_blank_lines_in_every_format_and_on_any_ranks(reverser):
    lines = ["" if i % 7 == 0 else line for i, line in enumerate(as_text(ragged_pairs(1700, longest=3)[0]))]
    Path("in.txt").write_text("".join(f"{line}\n" for line in lines))
    command = ["predict", reverser.folder, "--run.threads", 1, "--decode.beam", 2, "--decode.nbest", 2]
    printed = dtrain(*command, "in.txt", "--json").stdout
    rows = objects(printed)
    assert column(rows, "name") == [f"in.txt:{number}" for number in range(1, 1701)]
    model, different = load_model(reverser.folder), sorted(set(lines))
    model.description["decode"]["beam"] = 2
    answers = dict(zip(different, model.predict(different), strict=True))
    assert column(rows, "text") == [answers[line] for line in lines]
    assert len(set(answers.values())) > 5

    dtrain(*command, "--data", "in.txt", "--out", "a.jsonl", ranks=3)
    assert Path("a.jsonl").read_text() == printed
    lists = [row.get("hypotheses", []) for row in rows]
    dtrain(*command, "in.txt", "--out", "a.h5")
    with h5py.File("a.h5") as file:
        assert lists_in(file["hypotheses"], ("text", "score")) == lists
        np.testing.assert_equal(file["score"][:], [row.get("score", np.nan) for row in rows])
    dtrain(*command, "--out", "a.csv", stdin=Path("in.txt").read_text())
    table = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert table[0] == {"name": "line 1", "text": "", "score": "", "hypotheses": "[]"}
    assert [json.loads(row["hypotheses"]) for row in table] == lists


def test_a_bad_line_on_another_rank_is_named_after_the_answers_before_it(reverser):
    Path("in.txt").write_text("1 2\n" * 600 + "1 x\n" + "1 2\n" * 600)
    done = dtrain("predict", reverser.folder, "--data", "in.txt", ranks=3, status=2)
    assert "in.txt:601: " in error_of(done)
    assert len(done.stdout.splitlines()) == 600


def test_a_blank_line_among_numbers_keeps_its_row(recipes):
    train(recipes["mlp"] | {"schedule.length": "1step"})
    dtrain("predict", "run", "--out", "a.h5", stdin="\n1 2 3 4 5\n\n")
    with h5py.File("a.h5") as file:
        assert np.isnan(file["output"]).tolist() == [[True, True], [False, False], [True, True]]
    done = dtrain("predict", "run", stdin="1 2 3 4 5\n1e60 2 3 4 5\n", status=2)
    assert (len(done.stdout.splitlines()), error_of(done)[:6]) == (1, "line 2")


def test_a_writer_that_waits_for_each_answer_gets_it():
    process = start(DTRAIN, "predict", PRONOUNCER, "--decode.beam", 2, "--decode.nbest", 2)
    for line, answer in (("cat", "K AE T"), ("", ""), ("dog", "D AO G")):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{answer}\n"
    assert finish(process).stderr.count("only the best of decode.nbest is printed") == 1
    assert "Give --decode.beam 3" in error_of(
        dtrain("predict", PRONOUNCER, "a", "--decode.nbest", 3, status=2)
    )
