"""dtrain export: the weights, the description and the vocabularies that it writes."""

import json
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from safetensors.numpy import load_file

from dtrain import load_model
from programs import assert_same_weights, dtrain, error_of, read_field, read_group, shard, train
from twins.run import ReferenceRun


def exported(*arguments):
    dtrain("export", "run", "--out", "out/model.safetensors", *arguments)
    return load_file("out/model.safetensors")


@pytest.mark.quick
def test_export_takes_the_weights_their_moving_average_or_a_mean_of_checkpoints(recipes):
    run = train(
        recipes["cnn"] | {"optim.ema": 0.8, "schedule.length": "6steps", "checkpoint.every": "2steps"}
    )
    assert_same_weights(exported("--ema", "false"), run.weights())
    assert_same_weights(exported(), run.weights() | read_group(run.latest, "ema"))
    steps = [read_group(f"run/checkpoints/step-{step:08}.h5", "model") for step in (2, 4, 6)]
    means = {name: np.mean([step[name] for step in steps], 0) for name in steps[0] if "tracked" not in name}
    assert_same_weights(exported("--ema", "false", "--average", 3), run.weights() | means, 1e-6)
    assert json.loads(Path("out/model.json").read_text())["averaged"] == [2, 4, 6]


@pytest.mark.parametrize(
    ("model", "keys"),
    [("transformer", {}), ("transformer", {"model.tie": "all", "model.norm": "post"}), ("conformer", {})],
)
def test_the_reference_model_with_exported_weights_has_dtrains_loss_and_outputs(recipes, model, keys):
    data = recipes[model]["data.train"]
    # A CTC model first learns to output nothing, so the Conformer gets a learning rate that barely changes
    # it.
    lr = 1e-6 if model == "conformer" else 0.01
    run = train(recipes[model] | keys | {"data.valid": data, "optim.lr": lr, "schedule.length": "150steps"})
    dtrain("export", run.latest, "--out", "model.safetensors")
    torch.set_num_threads(1)
    exported_model = load_model("model.safetensors")
    description = exported_model.description
    assert description == load_model(run.latest).description
    reference = ReferenceRun(run.latest)
    batch = reference.batch(range(len(reference.inputs)))
    with torch.no_grad():
        logits = exported_model(*batch.inputs)
    loss = reference.summed_loss(logits, batch).item() / batch.count
    assert loss == pytest.approx(run.column("valid", "loss")[-1], abs=1e-5)

    lines = dtrain("predict", run.latest, data).stdout.splitlines()[:40]
    special, offset = description["special_tokens"], description["token_offset"]
    assert len(set(lines)) > 1
    assert exported_model.predict(reference.inputs[:40]) == lines
    for i, line in enumerate(lines):
        if model == "conformer":
            ids = logits[i, : (len(reference.inputs[i]) + 3) // 4].argmax(1).unique_consecutive().tolist()
            ids = [token for token in ids if token != special["blank"]]
        else:
            source = torch.tensor([[*(int(token) + offset for token in reference.inputs[i]), special["end"]]])
            prefix = [special["start"], *(int(token) + offset for token in line.split())]
            scores = exported_model(source, torch.tensor([prefix]))[0, :, special["end"] :]
            *ids, last = (scores.argmax(1) + special["end"]).tolist()
            # The last token must be the end token, unless the output was cut at its length limit.
            assert last == special["end"] or len(ids) > source.shape[1]
        assert [token - offset for token in ids] == list(map(int, line.split()))


def test_the_vocabularies_are_written_beside_the_weights(recipes):
    lines = [" ".join(f"word{(i * j) % 17}" for j in range(1, 5)) for i in range(60)]
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("\n".join(lines))
    shard("text", "a.txt", "b.txt", "--tokens", "bpe", "--vocab-size", 30, "--out", "text")
    train(recipes["transformer"] | {"data.train": "text", "run.stop_after": "0steps"})
    exported()
    vocabulary = json.loads(Path("out/model.json").read_text())["input"]["vocabulary"]
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=f"out/{vocabulary['sentencepiece']}")
    assert sorted(tokenizer.encode(lines)) == sorted(
        row.tolist() for row in read_field(Path("text"), "input")
    )
    assert vocabulary["tokens"] == tokenizer.id_to_piece(list(range(len(tokenizer))))


def test_export_overwrites_nothing_but_its_own_files(recipes):
    run = train(recipes["mlp"])
    Path("config.json").write_text("{}")
    Path("theirs.safetensors").touch()
    for arguments, message in [
        (["--out", "config.safetensors"], "would replace config.json"),
        (["--out", "theirs.safetensors"], "is not an earlier export"),
        (["--out", run.latest], "does not end in .safetensors"),
        (["--out", "a.safetensors", "--ema"], "has no moving average"),
    ]:
        assert message in error_of(dtrain("export", "run", *arguments, status=2))
    assert sorted(path.name for path in Path().iterdir()) == ["config.json", "run", "theirs.safetensors"]


def test_an_export_in_a_runs_folder_does_not_stand_for_the_run(recipes):
    train(recipes["mlp"] | {"run.stop_after": "1step"})
    dtrain("export", "run", "--out", "run/model.safetensors")
    whole = train(recipes["mlp"])
    again = train(recipes["mlp"] | {"model.init": "run", "run.stop_after": "0steps"}, "again")
    assert_same_weights(again.weights(), whole.weights())
