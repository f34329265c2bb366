"""dtrain-shard lexicon, text and idx, and the flags and errors that all importers share."""

import gzip
import json
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

from programs import ROOT, SHARD, error_of, random_images, read_field, shard, write_idx
from shard_files import manifest, same_files, texts

pytestmark = pytest.mark.quick

LEXICON = """;;; a comment
# another
READ  R IY1 D
READ(2)  R EH1 D
d'artagnan D AH0 R T AE1 NG Y AH0 N # foreign french

#SHARP-SIGN  SH AA1 R P
café\tK AE0 F EY1
"""
ENTRIES = [
    ("read", "R IY1 D"),
    ("read", "R EH1 D"),
    ("d'artagnan", "D AH0 R T AE1 NG Y AH0 N"),
    ("#sharp-sign", "SH AA1 R P"),
    ("café", "K AE0 F EY1"),
]


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("é", "e\u0301").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
        lambda text: gzip.compress(text.replace("\n", "\r").encode()),
    ],
)
def test_a_lexicon_reads_the_same_however_it_was_saved(save):
    Path("my dict").write_bytes(save(LEXICON))
    shard("lexicon", "my dict", "--out", "data")
    assert texts("data") == ENTRIES


def test_stress_and_variants_are_dropped_only_when_asked():
    Path("dict").write_text(LEXICON)
    done = shard("lexicon", "dict", "--out", "data", "--no-stress", "--no-variants")
    assert "left out 1 pronunciation" in done.stdout
    assert texts("data")[:2] == [("read", "R IY D"), ("d'artagnan", "D AH R T AE NG Y AH N")]


def test_no_held_out_word_of_the_default_data_is_trained_on():
    train, valid = (
        {word for word, _ in texts(ROOT / "data/cmudict" / split)} for split in ("train", "valid")
    )
    assert not train & valid
    assert len(valid) / len(train | valid) == pytest.approx(0.05, abs=0.003)
    assert len(train | valid) > 124926


def test_lengths_are_spread_evenly():
    by_shard = [
        Counter(
            max(map(len, pair))
            for pair in zip(read_field(path, "input"), read_field(path, "target"), strict=True)
        )
        for path in (ROOT / "data/cmudict/train").glob("*.h5")
    ]
    assert len(by_shard) == 16
    assert max(np.ptp([counts[length] for counts in by_shard]) for length in range(40)) == 1


@pytest.mark.parametrize("kind", ["uint8", "int16", "float32"])
def test_idx_keeps_every_value_and_spreads_sorted_classes(kind):
    pixels, labels = random_images(90)[0][..., 0].astype(kind), np.repeat([0, 1, 2], 30).astype(np.uint8)
    shard("idx", write_idx("x", pixels), write_idx("y", labels), "--out", "data", "--shards", 5)
    for path in Path("data").glob("*.h5"):
        with h5py.File(path) as file:
            sources = [int(bytes(name).split()[1]) for name in read_field(path, "name")]
            assert file.attrs["format_version"] == 1
            np.testing.assert_array_equal(file["input"][:], pixels[sources, ..., None], strict=True)
            np.testing.assert_array_equal(file["target"][:], labels[sources])
            assert list(np.bincount(file["target"][:])) == [6, 6, 6]
            assert file["checksum/input"][0] == zlib.crc32(file["input"][0].tobytes())
    report = json.loads(shard("inspect", "data", "--json").stdout)
    assert (report["samples"], report["shards"]) == (90, 5)
    assert [entry["samples"] for entry in report["fields"]["target"]["classes"]] == [30] * 3
    assert "90 samples in 5 shards" in shard("inspect", "data").stdout


@pytest.mark.parametrize("tokens", ["char", "bpe"])
def test_multi30k_round_trips_through_the_tokenizer(shared_data, tokens):
    sources = [shared_data / f"multi30k/tok/train.lc.norm.tok.{language}.gz" for language in ("en", "de")]
    shard("text", *sources, "--tokens", tokens, "--out", "data")
    sides = (
        [" ".join(line.split()) for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
        for path in sources
    )
    assert sorted(texts("data")) == sorted(zip(*sides, strict=True))
    assert "all 29,000 samples" in shard("verify", "data").stdout


@pytest.mark.parametrize("split", ["train", "val", "test_2016_flickr"])
@pytest.mark.parametrize("form", ["raw/{}.{}.gz", "tok/{}.lc.norm.tok.{}.gz"])
def test_every_file_of_multi30k_keeps_its_words(shared_data, form, split):
    sources = [shared_data / "multi30k" / form.format(split, language) for language in ("en", "de")]
    shard("text", *sources, "--tokens", "word", "--out", "data", "--shards", 1)
    sides = (
        [" ".join(line.split()) for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
        for path in sources
    )
    assert texts("data") == list(zip(*sides, strict=True))


def test_like_reuses_a_vocabulary_that_was_cut_to_size():
    Path("a").write_text("b a b c\nb a\n")
    Path("b").write_text("c d a\n")
    shard("text", "a", "a", "--tokens", "word", "--vocab-size", 3, "--out", "train")
    done = shard("text", "b", "b", "--like", "train", "--out", "valid")
    assert manifest("valid")["fields"] == manifest("train")["fields"]
    assert texts("valid") == [("<unk> <unk> a",) * 2]
    assert "2 tokens of the input became <unk>" in done.stdout


def test_inspect_shows_how_the_lengths_are_spread():
    Path("a").write_text("".join("x " * length + "\n" for length in [1, 1, 2, 20]))
    shard("text", "a", "a", "--tokens", "word", "--out", "data")
    bars = json.loads(shard("inspect", "data", "--json").stdout)["fields"]["input"]["length"]["histogram"]
    assert [(bar["max"], bar["samples"]) for bar in bars if bar["samples"]] == [(2, 3), (20, 1)]
    assert "#" * 40 in shard("inspect", "data").stdout


def test_a_dataset_is_replaced_only_by_force_and_only_by_a_good_one():
    Path("good").write_text(LEXICON)
    Path("bad").write_text("a AH\nlonely\n")
    shard("lexicon", "good", "--out", "data", "--shards", 7)
    assert "--force" in error_of(shard("lexicon", "good", "--out", "data", status=2))
    assert "bad:2: 'lonely' has no pronunciation" in error_of(
        shard("lexicon", "bad", "--out", "data", "--force", status=2)
    )
    assert sorted(texts("data")) == sorted(ENTRIES)
    shard("lexicon", "good", "--out", "data", "--force")
    assert "5 samples in 1 shard " in shard("verify", "data").stdout


def test_the_same_input_gives_the_same_bytes():
    Path("dict").write_text(LEXICON)
    for out in ("a", "b"):
        shard("lexicon", "dict", "--out", out, "--shards", 2)
    assert same_files("a", "b")
    with h5py.File("a/shard-0000.h5") as file:
        assert {h5py.h5g.get_objinfo(file[name].id).mtime for name in ("input", "input/values")} == {0}


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("lexikon two --out o", "Did you mean 'lexicon'?"),
        ("lexicon two", "--out is missing"),
        ("lexicon two --out o --shard 2", "--shards"),
        ("lexicon nowhere --out o", "cannot read nowhere"),
        ("lexicon empty --out o", "holds no samples"),
        ("lexicon two --out o --valid-fraction 0.5", "go together"),
        ("lexicon two --out o --valid-fraction 0.5 --valid-out ./o/", "its own folder"),
        ("lexicon x --out o", "x:1: this is not text"),
        ("text two two two --out o", "takes SOURCE and [TARGET]"),
        ("text two three --out o", "two has 2 lines, but three has 3"),
        ("text two two --out o --vocab-size 2", "Raise --vocab-size"),
        ("idx y x --out o", "Give the images first"),
        ("idx two y --out o", "not an IDX file"),
        ("idx cut y --out o", "cut ends after 5 of its 6 samples"),
        ("idx x y --out o --classes a,b", "has label 2"),
        ("idx x y --out o --classes a,,b,c", "has an empty name"),
        ("text two two --out o --valid-fraction 0.9999 --valid-out v", "validation set empty"),
        (f"lexicon two --out {'o' * 300}", "cannot use the folder"),
        ("inspect two", "not a whole HDF5 file"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(arguments, expected_text):
    for name, text in {"empty": "", "two": "a b\nc d\n", "three": "a\nb\nc\n"}.items():
        Path(name).write_text(text)
    pixels, labels = random_images(6)
    write_idx("y", labels.astype(np.uint8))
    Path("cut").write_bytes(Path(write_idx("x", pixels)).read_bytes()[:-1])
    assert expected_text in error_of(shard(*arguments.split(), status=2))
    assert not Path("o").exists()


def test_the_tool_needs_neither_torch_nor_mpi():
    libraries = subprocess.run(["ldd", SHARD], capture_output=True, text=True, check=True).stdout
    assert "libhdf5" in libraries
    assert "libtorch" not in libraries
    assert "libmpi" not in libraries


@pytest.mark.parametrize("name", ["shard-0000.h5", "mine.h5", "manifest.json"])
def test_force_removes_nothing_that_the_tool_did_not_write(name):
    Path("dict").write_text(LEXICON)
    Path("data").mkdir()
    with h5py.File(Path("data", name), "w") as file:
        file["input"] = [1]
    assert "was not written by dtrain-shard" in error_of(
        shard("lexicon", "dict", "--out", "data", "--force", status=2)
    )
    assert [path.name for path in Path("data").iterdir()] == [name]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("hello,HH AH L OW\nbee,B IY\n", "save it with tabs"),
        ("a 1 AH\na 0.5 EY\n", "remove its column"),
        ("ice cream\tAY S\t12\nbee\tB IY\t3\n", "remove its column"),
        ("a AH\nb B IY\rc S IY\nd D IY\n", "dict:2"),
    ],
)
def test_a_lexicon_of_another_form_is_not_misread(text, expected_text):
    Path("dict").write_bytes(text.encode())
    assert expected_text in error_of(shard("lexicon", "dict", "--out", "data", status=2))


def test_a_tab_ends_a_word_and_a_no_break_space_is_a_space():
    Path("dict").write_text("ice cream\tAY S\tK R IY M\nbee\u00a0B\u00a0IY\u00a0\n")
    shard("lexicon", "dict", "--out", "data")
    assert texts("data") == [("ice cream", "AY S K R IY M"), ("bee", "B IY")]


def test_like_uses_the_training_sets_tokenization():
    Path("dict").write_text(LEXICON)
    shard("lexicon", "dict", "--out", "train", "--no-stress")
    shard("lexicon", "dict", "--out", "valid", "--like", "train")
    assert texts("valid") == texts("train")
    assert "was tokenized by char" in error_of(
        shard("text", "dict", "dict", "--tokens", "word", "--like", "train", "--out", "o", status=2)
    )


def test_joined_gzip_files_are_read_whole_or_refused():
    first, second = gzip.compress(b"a AH\n"), gzip.compress(b"b B IY\n")
    Path("dict").write_bytes(first + second + bytes(5))
    shard("lexicon", "dict", "--out", "data")
    assert texts("data") == [("a", "AH"), ("b", "B IY")]
    for tail in (second[:-4], second[:10] + b"\xff" * 9, b"c S IY\n"):
        Path("dict").write_bytes(first + tail)
        assert "damaged or cut short" in error_of(shard("lexicon", "dict", "--out", "o", status=2))


def test_an_idx_header_whose_axes_overflow_is_refused():
    Path("images").write_bytes(bytes([0, 0, 8, 41]) + b"\xff" * 160 + bytes(4))
    assert "the limit is 1 byte to 1 GiB" in error_of(
        shard("idx", "images", "images", "--out", "out", status=2)
    )
