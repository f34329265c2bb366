"""Vocabularies, beam search and BLEU, on a toy language that a small model half learns."""

import json
import random

import numpy as np
import pytest
import sacrebleu
import sentencepiece
import torch
from safetensors.numpy import load_file, save_file

from dtrain import load_model
from dtrain.inference.search import Settings, search
from experiments.beam import BATCHES, compare
from programs import Run, dtrain, error_of, flags, read_field, refusal, shard, train, write_shards
from shard_files import manifest
from sharing import shared_fixture
from twins.run import ReferenceRun

WORDS = {
    **{"the": "der", "dog": "Hund", "cat": "Katze", "sees": "sieht", "big": "große", "small": "kleine"},
    **{"and": "und,", "runs": "läuft.", "two": "2,5", "half": "½", "house": "„Haus“", "old": "ur-alt"},
}
MODEL = {"task": "seq2seq", "model.width": 32, "model.heads": 2, "model.layers": 2, "model.ffn": 48}


def write_text(folder, name, count):
    rng = random.Random(name)
    sentences = [rng.choices(list(WORDS), k=rng.randint(1, 9)) for _ in range(count)]
    paths = folder / f"{name}.en", folder / f"{name}.de"
    paths[0].write_text("".join(" ".join(words) + "\n" for words in sentences))
    paths[1].write_text("".join(" ".join(WORDS[word] for word in words) + "\n" for words in sentences))
    return paths


def vocabularies(dataset):
    fields = manifest(dataset)["fields"]
    return [fields[name]["vocabulary"]["tokens"] for name in ("input", "target")]


@shared_fixture
def run(folder):
    shard("text", *write_text(folder, "train", 600), "--vocab-size", 100, "--out", folder / "train")
    shard("text", *write_text(folder, "valid", 60), "--like", folder / "train", "--out", folder / "valid")
    keys = {
        "data.train": folder / "train",
        "data.valid": folder / "valid",
        "model.tie": "all",
        "batch.tokens": 200,
        "optim.lr": 0.01,
        "loss.label_smoothing": 0.1,
        "schedule.length": "10epochs",
        "valid.every": "5epochs",
        "valid.metric": "bleu",
        "decode.beam": 3,
    }
    return train(MODEL | keys, folder / "run")


@pytest.mark.parametrize(
    "settings",
    [
        Settings(),
        Settings(beam=4, length_penalty=0),
        Settings(beam=4, length_penalty=3),
        Settings(beam=3, max_ratio=0.5, max_extra=2),
        Settings(beam=120, max_ratio=0, max_extra=2),
    ],
    ids=str,
)
def test_beam_search_matches_the_reference_search_of_each_sentence(run, settings):
    data = run.folder.parent / "valid"
    reference = ReferenceRun(run.latest)
    reference.use_data(data)
    torch.set_num_threads(1)
    model = bytes.fromhex(reference.spec["target"]["vocabulary"]["sentencepiece_hex"])
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model)
    expected = [
        tokenizer.decode(search(reference.model.eval(), [source], settings)[0]) for source in reference.inputs
    ]
    keys = flags({f"decode.{name}": value for name, value in vars(settings).items()})
    assert dtrain("predict", run.latest, data, *keys).stdout.splitlines() == expected
    assert len(set(expected)) > 5


def test_the_experiment_on_beam_search_compares_equal_outputs(run, capsys):
    torch.set_num_threads(1)
    compare(run.latest, run.folder.parent / "valid", trials=1)
    assert capsys.readouterr().out.count("; 60 of 60 the same") == len(BATCHES)


def test_load_model_translates_text_as_predict_does_from_a_run_or_either_version_of_an_export(run):
    torch.set_num_threads(1)
    texts = [*(run.folder.parent / "valid.en").read_text().splitlines(), "the\tcat", "\uff54he dog", "a ☃"]
    expected = dtrain("predict", run.folder, stdin="\n".join(texts)).stdout.splitlines()
    dtrain("export", run.folder, "--out", "model.safetensors")
    assert load_model(run.folder).predict(texts) == load_model("model.safetensors").predict(texts) == expected
    # Version 1 has its description and its vocabularies only in the files beside the weights.
    save_file(load_file("model.safetensors"), "model.safetensors")
    assert load_model("model.safetensors").predict(texts[:5]) == expected[:5]


def test_a_confident_models_unlikely_endings_do_not_end_the_search():
    data = write_shards("data", [[0, 1]] * 8, [[0, 1, 1, 0, 1, 0, 0, 1]] * 8)
    keys = {"data.train": data, "optim.lr": 0.01, "model.dropout": 0, "schedule.length": "80steps"}
    train(MODEL | keys)
    for beam in (1, 2, 4):
        assert dtrain("predict", "run", "0 1", "--decode.beam", beam).stdout == "0 1 1 0 1 0 0 1\n"
    short = flags({"data": data, "decode.beam": 4, "decode.max_extra": 1})
    assert json.loads(dtrain("eval", "run", "--json", *short).stdout)["cut_short"] == 1


def test_a_model_for_the_other_direction_is_scored_against_the_source(run):
    folder = run.folder.parent
    swapped = {"data.input": "target", "data.target": "input", "data.valid": folder / "valid"}
    back = train(
        MODEL
        | swapped
        | {
            "data.train": folder / "train",
            "optim.lr": 0.01,
            "schedule.length": "6epochs",
            "valid.every": "6epochs",
        }
    )
    outputs = dtrain("predict", back.latest, folder / "valid.de").stdout.splitlines()
    expected = sacrebleu.corpus_bleu(outputs, [(folder / "valid.en").read_text().splitlines()]).score
    assert back.column("valid", "bleu") == [pytest.approx(expected)]
    assert expected > 1


def test_the_beam_and_the_length_penalty_change_the_outputs(run):
    def translate(*keys):
        return dtrain("predict", run.latest, run.folder.parent / "valid.en", *keys).stdout

    short, long = (translate("--decode.length_penalty", alpha) for alpha in (0, 5))
    assert len(short) < len(long)
    assert translate("--decode.beam", 1) != short


@pytest.mark.parametrize(("tokenizer", "ranks"), [("13a", 1), ("intl", 2), ("none", 3)])
def test_bleu_is_sacrebleus_against_the_targets_as_they_were_written(run, tokenizer, ranks):
    outputs = dtrain("predict", run.latest, run.folder.parent / "valid.en").stdout.splitlines()
    # SentencePiece normalises ½ into other characters, so the stored tokens cannot reproduce these
    # references.
    references = (run.folder.parent / "valid.de").read_text().splitlines()
    expected = sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score
    done = dtrain("eval", run.latest, "--json", "--valid.bleu_tokens", tokenizer, ranks=ranks)
    assert json.loads(done.stdout)["bleu"] == pytest.approx(expected, abs=1e-6)
    assert 5 < expected < 95


@pytest.mark.quick
def test_scores_are_the_same_on_1_2_and_3_ranks_and_in_training(run):
    expected = run.events("valid")[-1] | {"seconds": 0}
    for ranks in (1, 2, 3):
        done = dtrain("eval", run.latest, "--json", "--run.threads", 1, ranks=ranks)
        assert json.loads(done.stdout) | {"seconds": 0} == expected


def test_the_validation_loss_is_not_smoothed(run):
    reference = ReferenceRun(run.latest)
    reference.use_data(run.folder.parent / "valid")
    reference.smoothing = 0
    batch = reference.batch(range(len(reference.inputs)))
    loss = reference.summed_loss(reference.model.eval()(*batch.inputs), batch).item() / batch.count
    assert run.column("valid", "loss")[-1] == pytest.approx(loss, rel=1e-5)


def test_outputs_that_hit_the_limit_are_counted(run):
    done = dtrain(
        "eval", run.latest, "--json", *flags({"decode.beam": 1, "decode.max_ratio": 0, "decode.max_extra": 0})
    )
    assert json.loads(done.stdout)["cut_short"] == 1
    assert run.column("valid", "cut_short")[-1] < 0.1


def test_separate_vocabularies_can_tie_the_output_but_not_the_source(tmp_path):
    shard("text", *write_text(tmp_path, "train", 50), "--joint", "false", "--vocab-size", 60, "--out", "data")
    source, target = vocabularies("data")
    assert ("ß" in source, "ß" in target) == (False, True)
    keys = MODEL | {"data.train": "data"}
    assert "--joint true, or give --model.tie output" in refusal(keys | {"model.tie": "all"})
    weights = train(keys | {"model.tie": "output"}).weights()
    assert "output.weight" not in weights
    assert len(weights["source_embedding.weight"]) == len(source) + 3


def test_words_can_have_a_joint_vocabulary(tmp_path):
    shard("text", *write_text(tmp_path, "train", 50), "--tokens", "word", "--joint", "true", "--out", "data")
    source, target = vocabularies("data")
    assert source == target
    assert set(source) == {"<unk>", *WORDS, *WORDS.values()}


def test_the_users_own_sentencepiece_models_are_used_as_they_are(tmp_path):
    paths = write_text(tmp_path, "train", 50)
    for path in paths:
        options = {"vocab_size": 45, "hard_vocab_limit": False, "unk_id": 2, "bos_id": 0, "eos_id": 1}
        sentencepiece.SentencePieceTrainer.train(
            input=path, model_prefix=path.suffix[1:], minloglevel=2, **options
        )
    shard("text", *paths, "--vocab", "en.model", "--target-vocab", "de.model", "--out", "data")
    for field, path in zip(("input", "target"), paths, strict=True):
        tokenizer = sentencepiece.SentencePieceProcessor(model_file=f"{path.suffix[1:]}.model")
        stored = [ids.tolist() for ids in read_field(tmp_path / "data", field)]
        assert sorted(stored) == sorted(tokenizer.encode(path.read_text().splitlines()))
    train(MODEL | {"data.train": "data"})
    assert len(dtrain("predict", Run("run").folder, "the dog", "the cat").stdout.splitlines()) == 2
    done = shard("text", *paths, "--vocab", "en.vocab", "--out", "other", status=2)
    assert "en.vocab is not a SentencePiece model" in error_of(done)


def test_outputs_may_be_as_long_as_the_training_targets_were():
    data = write_shards("data", [np.array([0]), np.array([1])] * 16, [np.arange(20), np.array([3, 3])] * 16)
    keys = {"task": "seq2seq", "data.train": data, "model.width": 32, "model.layers": 1, "model.dropout": 0}
    train(keys | {"optim.lr": 0.01, "schedule.length": "100epochs", "log.every": "1h"})
    assert dtrain("predict", "run", "0").stdout.split() == [str(token) for token in range(20)]
