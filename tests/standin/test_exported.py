"""Exported models, and the built-in language model, on the test device."""

import functools
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dtrain as package
from gpucheck.models.exported import TOKENS, WIDTH, Block, Model, dense_mask, example
from programs import assert_same_weights, dtrain, error_of, read_field, train, utterances, write_shards
from standin_device import is_replayed, lines_of, ordinary_steps, standin, traced_steps, train_on_device

CLASSES, BINS, SAMPLES = 3, 8, 192
PAD, START, END = TOKENS - 3, TOKENS - 2, TOKENS - 1
KEYS = {
    "schedule.length": "12steps",
    "log.every": "1000steps",
    "batch.size": 4,
    "batch.lanes": 4,
    "optim.name": "sgd",
    "optim.lr": 0.01,
    "optim.clip": 1,
    "reduce.slice_mb": 0.002,
}
RECOMPUTED = {"model.recompute": "block"}
ADAPTED = {"model.lora": "block.qkv,block.down", "model.lora_rank": 2, "model.lora_train": "head"}


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, TOKENS)
        self.encoder = Block()

    def forward(self, input_ids, attention_mask, decoder_input_ids):
        memory = self.encoder(self.tokens(input_ids), dense_mask(attention_mask, causal=False))[:, None]
        queries, real = self.tokens(decoder_input_ids)[:, None], attention_mask.bool()[:, None, None]
        return self.head((queries + F.scaled_dot_product_attention(queries, memory, memory, real))[:, 0])


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.block, self.head = nn.Linear(BINS, WIDTH), Block(), nn.Linear(WIDTH, TOKENS)

    def forward(self, features, lengths):
        real = torch.arange(features.shape[1]) < lengths[:, None]
        return self.head(self.block(F.gelu(self.front(features)), dense_mask(real, causal=False))), lengths


class OwnLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = Model(Block())

    def forward(self, input, attention_mask):
        logits, counts = self.model(input, attention_mask), attention_mask[:, 1:]
        losses = F.cross_entropy(logits[:, :-1].transpose(1, 2), input[:, 1:], reduction="none")
        return {"loss": (losses * counts).sum(), "count": counts.sum(), "second": logits[:, 0]}


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.SiLU())
        self.head = nn.Linear(4, CLASSES)

    def forward(self, x):
        return self.head(self.features(x).movedim(1, -1)).movedim(-1, 1)


class Reader(nn.Module):
    """Reads a value on the host in each step."""

    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, input_ids):
        return self.head(self.tokens(input_ids)) / (input_ids.max().item() + 1)


MODELS = {
    "lm": lambda: (Model(Block()), example()),
    "seq2seq": lambda: (Translator(), example() | {"decoder_input_ids": torch.randint(TOKENS, (2, 5))}),
    "ctc": lambda: (Recognizer(), (torch.randn(2, 11, BINS), torch.tensor([11, 6]))),
    "script": lambda: (OwnLoss(), tuple(example().values())),
    "pixels": lambda: (Segmenter(), (torch.randn(2, 2, 6, 5),)),
    "tagger": lambda: (Model(Block(dropout=0.1), CLASSES, causal=False), example()),
    "attention dropout": lambda: (Model(Block(attention_dropout=0.1)), example()),
    "reader": lambda: (Reader(), (example()["input_ids"],)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Returns a function from a name in MODELS to the key for its file. It exports each model once."""

    @functools.cache
    def exported(name):
        file = tmp_path_factory.mktemp("exported") / "model.pt2"
        torch.manual_seed(0)
        torch.set_num_threads(1)
        package.export(*MODELS[name](), file)
        return {"model.file": file}

    return exported


def sentences():
    """Returns the keys for rows of 3 or 7 tokens, whose batches have padding but only a few shapes."""
    random = np.random.default_rng(0)
    rows = [random.integers(PAD, size=random.choice([3, 7])) for _ in range(SAMPLES)]
    data = write_shards("sentences", rows, [row[:0:-1] for row in rows])
    return KEYS | {"data.train": data, "bucket.count": 1}


def blocks():
    """Returns the keys for rows of one length, with a label on each token.

    No device pads those, so dropout draws the same masks as on the CPU.
    """
    tokens = np.random.default_rng(0).integers(TOKENS, size=(SAMPLES, 8))
    labels = np.where(tokens == 0, -100, tokens % CLASSES)
    return KEYS | {"data.train": write_shards("blocks", tokens, labels)}


def keys_of(case, model):
    if case == "built-in lm":
        sizes = {"model.width": 16, "model.heads": 2, "model.layers": 1, "model.ffn": 24, "model.dropout": 0}
        return sentences() | {"task": "lm", "decode.max_new_tokens": 3} | sizes
    if case == "tagger":
        return blocks() | model(case) | {"task": "classify", "loss.class_weights": "1,4,0.5"}
    if case == "pixels":
        images = np.random.default_rng(0).normal(size=(SAMPLES, 2, 6, 5)).astype(np.float32)
        data = write_shards("images", images, (images > 0).sum(1))
        return KEYS | model(case) | {"task": "classify", "data.train": data, "loss.class_weights": "balanced"}
    own = {
        "lm": {"decode.max_new_tokens": 3},
        "seq2seq": {"model.pad_id": PAD, "model.start_id": START, "model.end_id": END, "decode.beam": 2},
        # Use a low learning rate, because a CTC model first learns to output nothing.
        "ctc": {
            "model.pad_id": PAD,
            "optim.lr": 1e-3,
            "data.train": write_shards("speech", *utterances(SAMPLES)),
        },
    }
    return sentences() | model(case) | {"task": case} | own.get(case, {})


def with_validation(keys):
    """Adds a validation set, which has the first few training samples."""
    fields = (read_field(keys["data.train"], name)[:4] for name in ("input", "target"))
    is_ragged = "bucket.count" in keys
    return keys | {"data.valid": write_shards("few", *(fields if is_ragged else map(np.stack, fields)))}


def launched(steps):
    return {name for step in steps for kind in ("kernel", "node") for name in lines_of(kind, step)}


def stalls(steps):
    return {line for step in steps for line in step if line.startswith(("read ", "wait "))}


def assert_replayed_without_stalls(run, ranks=1):
    assert [(start["graphs"], start["kernels"]) for start in run.events("start")] == [(True, "cuda")]
    assert [kind for kind in run.column("warning", "kind") if kind.endswith("_fallback")] == []
    for rank in range(ranks):
        assert any(is_replayed(step) for step in ordinary_steps(rank))
        assert stalls(ordinary_steps(rank)) == set()


def assert_all_reduces_overlap_backward():
    for step in ordinary_steps():
        all_reduces = [at for at, line in enumerate(step) if line.startswith("nccl sum")]
        assert all_reduces[0] < max(at for at, line in enumerate(step) if "_backward" in line)


def numbers_in(done):
    return [float(word) for word in re.findall(r"-?\d[-+.e\d]*", done.stdout)]


@pytest.mark.parametrize("case", ["lm", "seq2seq", "ctc", "script", "tagger", "built-in lm"])
def test_two_ranks_train_validate_and_predict_as_the_cpu_does(case, model):
    keys = with_validation(keys_of(case, model))
    cpu, device = train(keys, "cpu"), train_on_device(keys, ranks=2)
    assert_same_weights(device.weights(), cpu.weights(), tolerance=2e-6)
    assert device.column("valid", "loss") == pytest.approx(cpu.column("valid", "loss"), rel=1e-5)
    assert_all_reduces_overlap_backward()
    assert {"dtrain::layer_norm", "dtrain::layer_norm_backward"} <= launched(ordinary_steps())
    if case == "ctc":
        assert "eager, since LibTorch's CTC loss reads the lengths on the host" in device.done.stdout
    else:
        assert_replayed_without_stalls(device, ranks=2)
    if case in ("lm", "seq2seq", "built-in lm"):
        assert "dtrain::cross_entropy" in launched(ordinary_steps())
    expected = numbers_in(dtrain("predict", "cpu", keys["data.valid"]))
    assert expected
    assert numbers_in(standin("predict", "cpu", keys["data.valid"])) == pytest.approx(expected, abs=1e-4)


def test_a_label_on_each_pixel_is_replayed_and_scored_as_on_the_cpu(model):
    keys = with_validation(keys_of("pixels", model))
    cpu, device = train(keys, "cpu"), train_on_device(keys)
    assert_replayed_without_stalls(device)
    assert "node aten::convolution_backward" in traced_steps()[-1]
    assert_same_weights(device.weights(), cpu.weights(), tolerance=2e-6)
    for metric in ("loss", "miou"):
        assert device.column("valid", metric) == pytest.approx(cpu.column("valid", metric), rel=1e-4)


@pytest.mark.parametrize("extra", [RECOMPUTED, ADAPTED | RECOMPUTED], ids=["whole", "lora"])
def test_a_recomputed_block_with_dropout_and_class_weights_is_replayed(extra, model):
    keys = keys_of("tagger", model) | extra | {"optim.lr": 0.1}
    run = train_on_device(keys, ranks=2)
    assert_replayed_without_stalls(run, ranks=2)
    # Each of the rank's two lanes runs the block's one attention in forward, and again in backward.
    assert lines_of("node", ordinary_steps()[-1]).count("aten::_softmax") == 4
    del keys["model.recompute"]
    assert_same_weights(run.weights(), train(keys, "cpu").weights(), tolerance=2e-6)
    adapters = [values for name, values in run.weights().items() if name.endswith("_lora_B")]
    assert [values.any() for values in adapters] == [True] * (2 if "model.lora" in extra else 0)


def test_a_recomputed_block_runs_the_same_kernels_both_times_and_changes_no_bit(model):
    keys = keys_of("tagger", model) | {"batch.lanes": 1, "optim.lr": 0.1}
    plain = train_on_device(keys, "plain")
    recomputed = train_on_device(keys | RECOMPUTED)
    nodes = lines_of("node", ordinary_steps()[-1])
    assert (nodes.count("dtrain::layer_norm"), nodes.count("dtrain::dropout")) == (2, 2)
    assert_same_weights(recomputed.weights(), plain.weights())


def test_dropout_in_attention_is_replayed_unless_it_is_recomputed_and_gives_the_same_weights(model):
    keys = sentences() | model("attention dropout") | {"task": "lm"}
    replayed = train_on_device(keys, "replayed")
    assert_replayed_without_stalls(replayed)
    eager = train_on_device(keys | RECOMPUTED, "eager")
    assert "eager, since a block in model.recompute draws from LibTorch's generator" in eager.done.stdout
    assert stalls(traced_steps()) == set()
    assert_same_weights(eager.weights(), replayed.weights(), tolerance=1e-7)


def test_a_model_that_reads_a_value_is_eager_and_graphs_on_refuses_it(model):
    keys = blocks() | model("reader") | {"task": "classify"}
    assert "eager, since the model reads a tensor's values on the host" in train_on_device(keys).done.stdout
    assert stalls(traced_steps()) == {"read aten::_local_scalar_dense"}
    refused = train_on_device(keys | {"run.graphs": "on"}, "refused", status=2)
    assert "run.graphs is on, but the model reads" in error_of(refused.done)


@pytest.mark.parametrize(
    ("case", "extra"), [("lm", {}), ("tagger", ADAPTED | RECOMPUTED)], ids=["lm", "lora"]
)
def test_half_precision_is_replayed_and_stays_near_fp32(case, extra, model):
    # At a learning rate of 0, a step that fp16 skips does not change later steps.
    keys = keys_of(case, model) | extra | {"optim.lr": 0}
    (expected,) = train(keys, "cpu").events("step")
    for precision, tolerance in (("bf16", 2e-2), ("fp16", 3e-3)):
        run = train_on_device(keys | {"run.precision": precision}, precision)
        assert_replayed_without_stalls(run)
        (step,) = run.events("step")
        assert step["loss"] == pytest.approx(expected["loss"], rel=tolerance)
        assert 1e-6 < abs(step["grad_norm"] / expected["grad_norm"] - 1) < tolerance


def test_a_mask_that_follows_from_sizes_alone_becomes_is_causal(model):
    # The test device has only LibTorch's plain attention, which calls tril for is_causal. dtrain calls
    # masked_fill_ to turn a dense boolean mask into one that is added.
    def mask_kernels():
        return {name for name in launched(traced_steps()) if re.match("aten::(tril|masked_fill)", name)}

    keys = blocks() | model("lm") | {"task": "lm"}
    run = train_on_device(keys)
    assert mask_kernels() == {"aten::tril"}
    assert_replayed_without_stalls(run)
    assert_same_weights(run.weights(), train(keys, "cpu").weights(), tolerance=2e-6)
    train_on_device(keys | sentences(), "padded")
    assert mask_kernels() == {"aten::masked_fill_"}
