"""Makes audio files, such as tunes in which each note stands for a word, and reads what is made from them."""

import json
import wave
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from programs import dtrain, error_of, read_field, shard
from shard_files import manifest


def noise(seconds, seed=0, rate=16000, channels=1):
    return np.random.default_rng(seed).integers(-8000, 8000, (round(seconds * rate), channels), np.int16)


def chord(seconds, rate=16000, speed=1):
    """Returns the same signal at any sample rate, as if played at `speed`.

    It fills the spectrum up to 3 kHz.
    """
    random = np.random.default_rng(0)
    hertz, phases = random.uniform(30, 3000, 300), random.uniform(0, 2 * np.pi, 300)
    times = np.arange(round(seconds * rate / speed))[:, None] * speed / rate
    return np.round(300 * np.sin(2 * np.pi * hertz * times + phases).sum(1, keepdims=True)).astype(np.int16)


def write_wav(path, samples, rate=16000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return samples


def write_records(path, *records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table_of(*paths):
    return write_records("table.jsonl", *({"path": str(path), "text": "a"} for path in paths))


def frames_in(seconds):
    return 1 + (round(seconds * 16000) - 400) // 160


def fbank(samples, rate=16000, bins=80):
    """Returns kaldi-native-fbank's features for samples on the scale of 16-bit integers."""
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.samp_freq = rate
    options.mel_opts.num_bins = bins
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(rate, np.ravel(samples).astype(np.float32))
    bank.input_finished()
    return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


def assert_features(found, samples, **settings):
    np.testing.assert_allclose(found, fbank(samples, **settings), rtol=0, atol=0.001)


def assert_resampled(found, samples, bins=45):
    """Compares features loosely, without the first and last frames and the highest bins, where resamplers
    differ.
    """
    expected = fbank(samples)
    assert found.shape == expected.shape
    assert np.abs(found - expected)[2:-2, :bins].mean() < 0.02


class Speech:
    """A dataset's features and transcripts, by name."""

    def __init__(self, folder, notes=""):
        folder = Path(folder)
        self.notes = notes
        self.fields = manifest(folder)["fields"]
        self.names = [bytes(name).decode() for name in read_field(folder, "name")]
        self.features = dict(zip(self.names, read_field(folder, "input"), strict=True))
        tokens = self.fields["target"]["vocabulary"]["tokens"]
        self.texts = {
            name: "".join(tokens[token] for token in target)
            for name, target in zip(self.names, read_field(folder, "target"), strict=True)
        }


def convert(*arguments, out="out"):
    return Speech(out, shard("audio", *arguments, "--out", out, "--force").stdout)


def refused(*arguments):
    message = error_of(shard("audio", *arguments, "--out", "refused", status=2))
    assert not Path("refused").exists()
    assert not list(Path().glob(".dtrain*"))
    return message


NOTES = {"do": 300, "re": 700, "mi": 1300, "fa": 2500}
MODEL = {
    "task": "ctc",
    "model.width": 32,
    "model.heads": 2,
    "model.layers": 1,
    "model.kernel": 7,
    "model.channels": 8,
}


def tune(words, rate=16000, seed=0):
    time = np.arange(rate // 5) / rate
    notes = [np.sin(2 * np.pi * NOTES[word] * time) * np.sin(5 * np.pi * time) ** 2 / 2 for word in words]
    return np.concatenate(notes) + np.random.default_rng(seed).normal(0, 0.01, len(words) * len(time))


def write_tunes(folder, name, count, wrong=0.0):
    """Writes tunes and a table of their transcripts, in which a fraction `wrong` of the words are wrong."""
    random = np.random.default_rng(count)
    rows = {}
    for number in range(count):
        words = random.choice(list(NOTES), random.integers(1, 7))
        path = folder / f"{name}-{number}.wav"
        soundfile.write(path, tune(words, seed=number), 16000)
        rows[path] = " ".join("so la" if random.random() < wrong else word for word in words)
    (folder / f"{name}.tsv").write_text("path\ttext\n" + "".join(f"{a}\t{b}\n" for a, b in rows.items()))
    return rows


def shard_tunes(folder):
    """Makes the datasets `train` and `valid` in a folder, and returns the transcripts of `valid`."""
    write_tunes(folder, "train", 120)
    rows = write_tunes(folder, "valid", 25, wrong=0.2)
    shard("audio", folder / "train.tsv", "--tokens", "word", "--mel-bins", 24, "--out", folder / "train")
    shard("audio", folder / "valid.tsv", "--like", folder / "train", "--out", folder / "valid")
    return rows


def details(*arguments):
    return [json.loads(line) for line in dtrain("predict", "--json", *arguments).stdout.splitlines()]


def classes_of(text, model):
    """Returns the built-in model's class for each word."""
    words = model.description["target"]["vocabulary"]["tokens"]
    return torch.tensor([words.index(word) + 1 for word in text.split()], dtype=torch.long)


def assert_words_lie_in_their_clips(run, beam, clips):
    """Joins clips of notes, and requires each word's time to lie within its own clip."""
    words = [word for clip in clips for word in clip.split()]
    soundfile.write("joined.wav", tune(words), 16000)
    (answer,) = details(run.latest, "joined.wav", "--decode.beam", beam)
    assert [word["word"] for word in answer["words"]] == words
    heard, end = iter(answer["words"]), 0
    for clip in clips:
        start, end = end, end + 200 * len(clip.split())
        for word in islice(heard, len(clip.split())):
            assert start <= round(1000 * word["start"]) < round(1000 * word["end"]) <= end, answer["words"]
