"""Writes a release's kept files, with the `dtrain`, `dtrain-shard` and `mpirun` that are on PATH.

    python write_files.py FOLDER

FOLDER gets a folder for each case, with its shards, a run that stopped part of the way, that run's export,
and `scores.json`. The scores are those of the kept checkpoint, and those at the end of the resumed run. The
files record their own paths and this one's, so run a copy of it in a folder such as /tmp/example.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import soundfile
import torch
from PIL import Image
from torch import nn

import dtrain

ROWS = """\
id,time,weight,colour,grade
a,1700000001,1.5,red,10
b,1700000902,,red,10
c,1700005003,4.0,blue,20
d,1700006004,4.5,blue,20
e,1700011005,8.0,green,30
f,1700012006,9.0,green,30
"""
PAIRS = {
    "one": "一",
    "two cats": "两只猫",
    "three dogs": "三只狗",
    "cat": "那只猫每天早上都坐在厨房的窗台上看外面的小鸟",
}
TONES = {"do": 300, "re": 700, "mi": 1500}
RATE = 4000
TINY_LAYERS = "--model.width 4 --model.heads 1 --model.layers 1 --model.ffn 4 --model.dropout 0"


class Language(nn.Module):
    """Has tied weights, a limit on the length, a constant, a summed buffer and one that is not persistent."""

    def __init__(self):
        super().__init__()
        self.config = SimpleNamespace(pad_token_id=0, eos_token_id=1)
        self.embedding = nn.Embedding(8, 4)
        self.hidden = nn.Linear(4, 4)
        self.head = nn.Linear(4, 8, bias=False)
        self.head.weight = self.embedding.weight
        self.scale = torch.tensor([1.0, 0.5, 2.0, 1.5])
        self.register_buffer("positions", torch.linspace(0, 1, 64).view(16, 4), persistent=False)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, ids):
        if self.training:
            self.seen += (ids > 0).sum()
        return self.head(
            self.hidden(self.embedding(ids) + self.positions[: ids.shape[1]]).tanh() * self.scale
        )


class Listener(nn.Module):
    """Takes the waveform."""

    def __init__(self):
        super().__init__()
        self.frames = nn.Conv1d(1, 6, 16, stride=80)

    def forward(self, samples, lengths):
        return self.frames(samples.unsqueeze(1)).transpose(1, 2), (lengths - 16) // 80 + 1


def run(command):
    return subprocess.run(command.split(), stdout=subprocess.PIPE, text=True, check=True).stdout


def shard(arguments, out="shards"):
    run(f"dtrain-shard {arguments} --out {out} --shards 1")


def train(keys, steps, ranks=1):
    launcher = f"mpirun -n {ranks}" if ranks > 1 else ""
    run(f"{launcher} dtrain --run.dir run {keys} --run.threads 1 --run.stop_after {steps}steps")


def start(keys, length="8steps"):
    common = "--data.train shards --data.valid shards --valid.every 1000steps --optim.lr 0.03"
    train(f"{common} --schedule.length {length} {keys}", 4)


def table():
    """Muon's sharded state and an EMA, on two datasets, in a cooldown, and with a changed metric."""
    Path("source/rows.csv").write_text(ROWS)
    shard("table source/rows.csv --target grade")
    Path("source/more.csv").write_text("".join(ROWS.splitlines(keepends=True)[:4]))
    shard("table source/more.csv --target grade --like shards", "more")
    keys = "--task classify --model.width 4 --model.layers 2 --batch.size 1 --batch.lanes 2 --optim.name muon"
    keys += " --data.train shards,more --data.weights 1,0.5 --data.valid shards --valid.every 5steps"
    keys += " --optim.lr 0.1 --optim.ema 0.5 --optim.shard true --checkpoint.keep 1"
    keys += " --schedule.name wsd --schedule.length 40steps --schedule.cooldown 20steps"
    train(keys, 20, ranks=2)
    train("--valid.metric loss", 5, ranks=2)


def text():
    """SentencePiece models, BLEU for Chinese, and a target that needs more than the usual extra tokens."""
    Path("source/en").write_text("\n".join(PAIRS) + "\n")
    Path("source/zh").write_text("\n".join(PAIRS.values()) + "\n")
    shard("text source/en source/zh --vocab-size 48")
    start(f"--task seq2seq --batch.size 4 {TINY_LAYERS} --model.tie all")


def arrays():
    """A user's own file with units, standardised targets, fp16's loss scale, and a batch limit that rose."""
    inputs = np.random.default_rng(0).normal(280, 10, (10, 3)).astype(np.float32)
    Path("shards").mkdir()
    with h5py.File("shards/arrays.h5", "w") as file:
        file["input"], file["target"] = inputs, 100 * inputs.sum(1, keepdims=True)
        file["input"].attrs["units"], file["target"].attrs["units"] = "K", "Pa"
    keys = "--task regress --model.width 4 --model.layers 1 --run.precision fp16"
    start(f"{keys} --batch.size 1 --batch.lanes 5 --scale.reference_batch 1", length="4epochs")


def images():
    """Images that use 10 of their 16 bits, in shards that the Python package wrote."""
    samples = []
    for number in range(4):
        path = Path(f"source/{number}.png")
        Image.fromarray(np.arange(64, dtype=np.uint16).reshape(8, 8) * 4 * (number + 1)).save(path)
        samples.append((path.read_bytes(), "dim" if number < 2 else "bright"))
    dtrain.write_shards(samples, "shards")
    keys = "--task classify --model.name cnn --batch.size 4 --image.size 8 --model.width 2 --model.layers 1"
    keys += " --model.ffn 4 --model.dropout 0"
    start(keys)


def write_tones():
    """The last tone goes above full scale, so its FLAC file has the tag SCALE."""
    times = np.arange(RATE // 4) / RATE
    for (name, hertz), height in zip(TONES.items(), (0.25, 0.5, 1.5), strict=True):
        soundfile.write(f"source/{name}.wav", height * np.sin(2 * np.pi * hertz * times), RATE, "FLOAT")
    Path("source/tones.csv").write_text("path,text\n" + "".join(f"{name}.wav,{name}\n" for name in TONES))
    shard(f"audio source/tones.csv --store audio --sample-rate {RATE} --mel-bins 8 --tokens word")


def speech():
    """A transducer on stored audio, with a dataset of noise."""
    write_tones()
    Path("source/noise").mkdir()
    soundfile.write("source/noise/hiss.wav", np.random.default_rng(0).normal(0, 0.001, RATE), RATE)
    shard(f"audio source/noise --noise --sample-rate {RATE} --mel-bins 8", "noise")
    keys = f"--task transducer --batch.size 3 {TINY_LAYERS} --model.kernel 3 --model.channels 2"
    start(f"{keys} --augment.noise noise --optim.name sgd --optim.clip 1")


def waveform():
    """An exported CTC model that takes the audio itself."""
    write_tones()
    dtrain.export(Listener(), (torch.randn(2, 1000), torch.tensor([1000, 800])), "model.pt2")
    start("--task ctc --model.file model.pt2 --model.waveform true --batch.size 3")


def write_lines():
    Path("source/lines").write_text("a b c d\nb c d e f\nc d e\nd e f a b c\n")
    shard("text source/lines --tokens word")


def language():
    """The built-in language model."""
    write_lines()
    start(f"--task lm --batch.size 4 {TINY_LAYERS}")


def lora():
    """An exported language model with adapters, on two lanes."""
    dtrain.export(Language(), (torch.randint(8, (2, 5)),), "model.pt2")
    write_lines()
    keys = "--task lm --model.file model.pt2 --model.lora hidden --model.lora_rank 2 --batch.size 2"
    keys += " --batch.lanes 2"
    start(keys)


def boxes():
    """COCO's category ids and both kinds of mask, and VOC's difficult objects. This case has no run."""
    for folder in ("JPEGImages", "Annotations"):
        Path("source", folder).mkdir()
    Image.new("RGB", (8, 6), "red").save("source/JPEGImages/a.png")
    polygon = {"category_id": 3, "bbox": [1, 1, 4, 3], "area": 6, "segmentation": [[1, 1, 5, 1, 5, 4]]}
    runs = {"size": [6, 8], "counts": [36, 12]}
    crowd = {"category_id": 17, "bbox": [6, 0, 2, 6], "area": 12, "iscrowd": 1, "segmentation": runs}
    truth = {
        "images": [{"id": 42, "file_name": "a.png", "width": 8, "height": 6}],
        "annotations": [one | {"id": i + 1, "image_id": 42} for i, one in enumerate([polygon, crowd])],
        "categories": [{"id": 3, "name": "car"}, {"id": 17, "name": "cat"}],
    }
    Path("source/truth.json").write_text(json.dumps(truth))
    shard("coco source/truth.json source/JPEGImages", "coco")
    box = "<bndbox><xmin>{}</xmin><ymin>2</ymin><xmax>7</xmax><ymax>5</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name><difficult>{i}</difficult>{box.format(2 + i)}</object>"
        for i, name in enumerate(["car", "cat"])
    )
    size = "<size><width>8</width><height>6</height></size>"
    Path("source/Annotations/a.xml").write_text(
        f"<annotation><filename>a.png</filename>{size}{objects}</annotation>"
    )
    shard("voc source", "voc")


def scores(checkpoint):
    found = json.loads(run(f"dtrain eval {checkpoint} --json"))
    return {"step": found["step"], "loss": found["loss"]}


def finish():
    """Exports the newest checkpoint, records the scores, and deletes the run's other files."""
    newest = max(Path("run/checkpoints").glob("step-*.h5"))
    run(f"dtrain export {newest} --out export/model.safetensors")
    shutil.copytree("run", "source/resumed", symlinks=True)
    run("dtrain --run.dir source/resumed")
    both = {"kept": scores(newest), "resumed": scores("source/resumed/checkpoints/latest.h5")}
    Path("scores.json").write_text(json.dumps(both, indent=1) + "\n")
    Path("run").rename("source/whole")
    newest.parent.mkdir(parents=True)
    for path in (newest, Path("run/config.ini")):
        shutil.copy(Path("source/whole", path.relative_to("run")), path)


if __name__ == "__main__":
    top = Path(sys.argv[1]).absolute()
    for case in (table, text, arrays, images, speech, waveform, language, lora, boxes):
        (top / case.__name__).mkdir(parents=True)
        os.chdir(top / case.__name__)
        Path("source").mkdir()
        torch.manual_seed(0)
        case()
        if Path("run").exists():
            finish()
        shutil.rmtree("source")
