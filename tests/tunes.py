"""Audio for the tests of speech: tunes in which each note stands for a word."""

import json

import numpy as np
import soundfile
import torch

from programs import dtrain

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


def details(*arguments):
    return [json.loads(line) for line in dtrain("predict", "--json", *arguments).stdout.splitlines()]


def classes_of(text, model):
    """Returns the built-in model's class for each word."""
    words = model.description["target"]["vocabulary"]["tokens"]
    return torch.tensor([words.index(word) + 1 for word in text.split()], dtype=torch.long)


def assert_words_lie_in_their_clips(run, beam):
    """Joins notes of 0.2 s, and requires the middle of each word's time to be within its own note."""
    words = ["mi", "do", "do", "fa", "re", "mi"]
    soundfile.write("joined.wav", tune(words), 16000)
    (answer,) = details(run.latest, "joined.wav", "--decode.beam", beam)
    assert [word["word"] for word in answer["words"]] == words
    for place, word in enumerate(answer["words"]):
        assert word["start"] < word["end"]
        assert 0.2 * place <= (word["start"] + word["end"]) / 2 <= 0.2 * (place + 1), answer["words"]
