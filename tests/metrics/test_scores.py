"""BLEU, chrF, WER and CER of sentence pairs, on real and awkward text, compared with sacreBLEU and jiwer."""

import gzip
import json
import random
from itertools import zip_longest

import jiwer
import pytest
from sacrebleu.metrics import BLEU, CHRF

from programs import ROOT, execute

pytestmark = pytest.mark.quick

FRAGMENTS = [
    *[
        "a",
        "b",
        "the",
        "Straße",
        "1",
        "23",
        "4.5",
        "6,000",
        "7-",
        "-8",
        "x-y",
        ".",
        ",",
        "...",
        "-",
        "'",
        '"',
        "(",
        ")",
        "!",
        "?",
        ";",
        ":",
        "/",
        "@",
        "$",
        "%",
        "&",
        "_",
        "~",
        "\\",
        "^",
        "`",
        "{",
        "|",
    ],
    *[
        "&quot;",
        "&amp;",
        "&lt;",
        "&gt;",
        "&amp;lt;",
        "&apos;",
        "<skipped>",
        "„",
        "“",
        "€",
        "©",
        "½",
        "٣",
        "²",
        "。",
        "你好",
        "\uff0c",
        "\U00020000",
        "ですカ",
        "—",
        "😀",
        "é́",
    ],
    *[" "] * 25,
    *["  ", "\t", "\n", "-\n", "\u00a0", "\u2009", "\u200b", "\u3000", "\x1c", "\x85"],
]


def awkward_pairs():
    rng = random.Random(0)
    for _ in range(1500):
        reference = rng.choices(FRAGMENTS, k=rng.randrange(25))
        output = [rng.choice([fragment] * 8 + ["", rng.choice(FRAGMENTS)]) for fragment in reference]
        yield "".join(output), "".join(reference)
    # With three words, many alignments are equally short.
    for _ in range(300):
        yield tuple(" ".join(rng.choices("abc", k=rng.randrange(12))) for _ in range(2))


def real_pairs(shared_data):
    raw, tokenised = (
        gzip.decompress((shared_data / "multi30k" / name).read_bytes()).decode().splitlines()
        for name in ("raw/val.de.gz", "tok/val.lc.norm.tok.de.gz")
    )
    return zip(tokenised, (line.lower() for line in raw), strict=True)


@pytest.fixture(params=["awkward", "real"])
def scored(request):
    real = request.param == "real"
    pairs = list(real_pairs(request.getfixturevalue("shared_data")) if real else awkward_pairs())
    lines = "".join(json.dumps({"output": a, "reference": b}) + "\n" for a, b in pairs)
    printed = execute(ROOT / "build/current/score", stdin=lines).stdout.splitlines()
    return zip(pairs, map(json.loads, printed), strict=True)


@pytest.mark.parametrize("tokenizer", ["13a", "intl", "zh", "char", "none"])
def test_bleu_and_its_counts_are_sacrebleus(scored, tokenizer):
    scorer = BLEU(tokenize=tokenizer, force=True)
    for (output, reference), ours in scored:
        theirs = scorer.corpus_score([output], [[reference]])
        counts = [theirs.sys_len, theirs.ref_len, *theirs.totals, *theirs.counts]
        assert ours[tokenizer]["counts"] == counts, (output, reference)
        assert ours[tokenizer]["bleu"] == pytest.approx(theirs.score, abs=1e-9), (output, reference)


def test_chrf_and_its_counts_are_sacrebleus(scored):
    scorer = CHRF()
    for (output, reference), ours in scored:
        counts = scorer._extract_corpus_statistics([output], [[reference]])[0]
        theirs = scorer.corpus_score([output], [[reference]]).score
        assert ours["chrf"] == {"counts": counts, "chrf": pytest.approx(theirs, abs=1e-9)}, (
            output,
            reference,
        )


def test_the_alignment_of_words_is_jiwers(scored):
    for (output, reference), ours in scored:
        theirs, row = jiwer.process_words(reference, output), ours["transcript"]
        alignment = [
            {"edit": chunk.type, "reference": wanted, "output": given}
            for chunk in theirs.alignments[0]
            for wanted, given in zip_longest(
                theirs.references[0][chunk.ref_start_idx : chunk.ref_end_idx],
                theirs.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx],
                fillvalue="",
            )
        ]
        assert row["alignment"] == alignment, (output, reference)
        for name in ("wer", "substitutions", "deletions", "insertions"):
            assert row[name] == getattr(theirs, name), (output, reference)


def test_word_and_character_errors_are_jiwers(scored):
    for (output, reference), ours in scored:
        for unit, process in (("words", jiwer.process_words), ("characters", jiwer.process_characters)):
            theirs = process(reference, output)
            lost = theirs.substitutions + theirs.deletions
            assert ours[unit] == [lost + theirs.insertions, lost + theirs.hits], (output, reference)
