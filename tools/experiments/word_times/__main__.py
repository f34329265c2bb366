"""Joins utterances, and counts the words whose times lie within the utterance that they came from.

Only the words that the model has heard rightly count, since a wrong one came from no utterance.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import soundfile

from harness.programs import DTRAIN

Word = tuple[str, float, float]
"""A word of a transcript, with the start and the end of its utterance."""


def join(rows: list[dict[str, str]], folder: Path, out: Path) -> list[Word]:
    clips, words, start = [], [], 0.0
    for row in rows:
        clip, rate = soundfile.read(folder / row["path"])
        clips.append(clip)
        words += [(word, start, start + len(clip) / rate) for word in row["text"].split()]
        start += len(clip) / rate
    soundfile.write(out, np.concatenate(clips), rate)
    return words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("table", type=Path, help="a TSV with the columns path and text, at one sample rate")
    parser.add_argument("--clips", type=int, default=2, help="the utterances that are joined into one")
    options = parser.parse_args()
    with options.table.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    groups = [rows[first : first + options.clips] for first in range(0, len(rows), options.clips)]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.wav") for number in range(len(groups))]
        spoken = [join(group, options.table.parent, out) for group, out in zip(groups, files, strict=True)]
        answers = subprocess.check_output([DTRAIN, "predict", options.run, *files, "--json"], text=True)

    excesses = []
    for words, line in zip(spoken, answers.splitlines(), strict=True):
        heard = json.loads(line)["words"]
        matcher = SequenceMatcher(None, [one[0] for one in words], [one["word"] for one in heard], False)
        for i, j, size in matcher.get_matching_blocks():
            for (_, start, end), found in zip(words[i : i + size], heard[j : j + size], strict=True):
                excesses.append(max(start - found["start"], found["end"] - end, 0))
    print(
        f"Of {sum(map(len, spoken))} words, {len(excesses)} were heard rightly, and {excesses.count(0)} of "
        f"those lie within their utterance. The largest excess is {max(excesses):.2f} s."
    )


main()
