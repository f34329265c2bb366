"""The benchmark's DDP peer does the same work as dtrain, and a missing peer never counts as a win."""

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from bench import huggingface, synthetic
from bench.compare import choose_workloads, time_peer
from bench.ddp import SummedLoss, reader_of_runs
from bench.flops import count_flops
from bench.peers import COMPILED, EAGER, REDUCE_OVERHEAD
from bench.shapes import pad_to_bucket_shapes
from bench.table import Trials
from bench.timing import Benchmark, Result
from bench.workloads import WORKLOADS
from dtrain.models.transformer import PAD, Transformer
from harness.events import events
from harness.launchers import Mpirun
from harness.process import DeadlineExceeded, Failure
from programs import ROOT, shard, train
from twins.run import read_lane_samples


def notes_after(**outcomes):
    """Returns the benchmark's notes, if dtrain trains 300 samples a second with a loss of 1.

    `graphs` is the reduce-overhead peer's speed and loss, or its error. The other peers are slower than
    dtrain.
    """

    def outcome(peer, *_, **__):
        found = {EAGER: (50, 1), COMPILED: (100, 1), REDUCE_OVERHEAD: outcomes["graphs"]}[peer]
        if isinstance(found, Failure):
            raise found
        return Result(*found, memory_mb=0)

    trials = Trials(dtrain=[Result(300, 1, 0)])
    for peer in (EAGER, COMPILED, REDUCE_OVERHEAD):
        time_peer(SimpleNamespace(time_peer=outcome), peer, 5, trials)
    return "\n".join(trials.notes("g2p", outcomes.get("target", 2)))


@pytest.mark.parametrize(
    ("graphs", "verdict"),
    [
        ((120, 1), "2.50x the reduce-overhead peer; the target of 2x is met"),
        ((200, 1), "1.50x the reduce-overhead peer; the target of 2x is NOT met"),
        ((60, 1), "3.00x the compiled peer; the target of 2x is met"),
    ],
)
def test_the_fastest_peer_counts(graphs, verdict):
    assert notes_after(graphs=graphs) == f"g2p: {verdict}"


@pytest.mark.parametrize(
    ("graphs", "expected_text"),
    [
        (Failure("status 1"), "the reduce-overhead peer failed"),
        (DeadlineExceeded("late", "", 0), "the reduce-overhead peer ran out of time"),
        ((120, 1.2), "loss is not dtrain's"),
        ((120, math.nan), "loss is not dtrain's"),
        ((120, math.inf), "loss is not dtrain's"),
    ],
)
def test_a_peer_with_no_result_is_named_and_leaves_the_target_undecided_or_missed(graphs, expected_text):
    notes = notes_after(graphs=graphs)
    assert expected_text in notes
    assert notes.endswith("is undecided, with no result from reduce-overhead")
    assert "is NOT met" in notes_after(graphs=graphs, target=4)


def test_the_gains_from_ranks_and_from_threads_are_medians_of_each_trials_ratio():
    def results(*speeds):
        return [Result(speed, 1, 0) for speed in speeds]

    trials = Trials(results(19, 40, 60), {EAGER: results(1, 1, 1)}, results(10, 20, 40), results(17, 30, 80))
    assert trials.row("vit", 1).split()[-2:] == ["1.90x", "1.70x"]


@pytest.mark.parametrize("groups", [1, 8])
def test_a_convolution_counts_as_three_times_its_forward_pass(groups):
    layer = torch.nn.Conv1d(8, 8, 5, padding=2, groups=groups)
    multiplies = 2 * 10 * 8 * (8 // groups) * 5
    assert count_flops(lambda x: layer(x).sum(), [torch.ones(2, 8, 10, requires_grad=True)]) == 6 * multiplies


def test_padding_gives_a_bucket_one_shape_and_changes_no_loss_or_gradient():
    torch.manual_seed(0)
    sizes = {"width": 8, "heads": 2, "ffn": 8, "layers": 1, "attention_dropout": 0, "activation_dropout": 0}
    model = Transformer((9, 9), sizes, 0, "pre", "none").double()
    batches = [
        [torch.randint(1, 9, (rows, length)) for length in (source, target, target)]
        for rows, source, target in ((3, 5, 2), (2, 4, 6), (1, 9, 8))
    ]
    fixed = pad_to_bucket_shapes("seq2seq", batches, [0, 0, 1])
    assert [[tuple(tensor.shape) for tensor in batch[:2]] for batch in fixed] == [
        [(3, 5), (3, 6)],
        [(3, 5), (3, 6)],
        [(1, 9), (1, 8)],
    ]

    def results(source, prefix, labels):
        loss = F.cross_entropy(
            model(source, prefix).transpose(1, 2), labels, ignore_index=PAD, reduction="sum"
        )
        return [loss, *torch.autograd.grad(loss, list(model.parameters()))]

    for tight, padded in zip(batches, fixed, strict=True):
        torch.testing.assert_close(results(*padded), results(*tight))


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_the_peer_of_an_exported_model_has_dtrains_losses_and_gradients(name, monkeypatch):
    kind, settings = huggingface.MODELS[name]
    tiny = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16, "initializer_range": 0.3}
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    monkeypatch.setitem(huggingface.MODELS, name, (kind, settings | tiny | no_dropout))
    monkeypatch.setattr(synthetic, "TEXTS", 64)
    torch.set_num_threads(1)
    huggingface.export(name, Path("model.pt2"))
    shard(*synthetic.labelled_texts(Path()), "--out", "data")
    workload = WORKLOADS["cpu"][name]
    keys = {"config": ROOT / workload.config, **workload.keys, "model.file": "model.pt2", "optim.lr": 0.1}
    keys |= {"data.train": Path("data").absolute(), "log.samples": "true"}
    first = train(keys | {"run.stop_after": "0steps"}).latest
    peer = huggingface.HuggingFaceRun(first, name)
    run = train(keys | {"run.stop_after": "3steps"})

    module, optimizer = SummedLoss(peer), peer.make_optimizer(fused=True)
    assert len(run.events("step")) == 3
    for (positions,), event in zip(read_lane_samples(run.folder), run.events("step"), strict=True):
        batch = peer.batch(positions)
        assert (batch.inputs[0].shape, batch.count) == ((workload.keys["batch.size"], 64), event["count"])
        loss = module(*batch.inputs, batch.target) / batch.count
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(module.parameters(), peer.config.getfloat("optim", "clip"))
        assert (loss.item(), norm.item()) == pytest.approx((event["loss"], event["grad_norm"]), rel=1e-4)
        for group in optimizer.param_groups:
            group["lr"] = event["lr"]
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("transformer-256", (4, 256)),
        ("conformer-m", (3, 1498, 80)),
        ("vit", (6, 3, 224, 224)),
        ("gpt2", (1, 1024)),
    ],
)
def test_a_full_size_workload_has_its_shape_and_the_peers_loss(name, shape):
    workload = replace(WORKLOADS["cpu"][name], data=str(Path("data").absolute()), steps=1)
    synthetic.make_shards(workload.source, workload.shards)
    benchmark = Benchmark(workload, Mpirun(), 1, 1, "cpu", Path().absolute())
    benchmark.record()
    reference = reader_of_runs(workload.huggingface)(benchmark.recorded_run / "checkpoints/step-00000000.h5")
    batch = reference.batch(read_lane_samples(benchmark.recorded_run)[0][0])
    assert batch.inputs[0].shape == shape
    with torch.no_grad():
        loss = SummedLoss(reference)(*batch.inputs, batch.target) / batch.count
    # Each side draws its own dropout masks, but ViT has none.
    tolerance = 1e-4 if name == "vit" else 0.02
    assert loss.item() == pytest.approx(events(benchmark.recorded_run, "step")[0]["loss"], rel=tolerance)


def test_without_transformers_its_workloads_are_skipped_or_if_named_refused(monkeypatch, capsys):
    def chosen(*names):
        arguments = argparse.Namespace(device="cpu", workloads=list(names), peer=None, precision=None)
        return set(choose_workloads(argparse.ArgumentParser(), arguments))

    with_it = chosen()
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert with_it - chosen() == {"bert", "llama", "vit", "gpt2"}
    assert "Skipped, because llama needs the package transformers" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        chosen("bert")
    assert "bert needs the package transformers" in capsys.readouterr().err
