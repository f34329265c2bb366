"""Shards that keep the audio itself, noise sets, and a CTC model's vocabulary."""

import io
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile

from audio_files import (
    Speech,
    assert_features,
    chord,
    convert,
    noise,
    refused,
    table_of,
    write_records,
    write_wav,
)
from programs import ROOT, error_of, read_field, shard


def stored_audio(folder):
    """Returns the samples that libsndfile decodes from each of a dataset's files, by name."""
    names = [bytes(name).decode() for name in read_field(Path(folder), "name")]
    files = read_field(Path(folder), "input")
    return {
        name: soundfile.read(io.BytesIO(file))[0] * 32768 for name, file in zip(names, files, strict=True)
    }


def noise_set(*arguments):
    done = shard("audio", *arguments, "--noise", "--out", "noise", "--force")
    return stored_audio("noise"), done.stdout


@pytest.mark.quick
def test_stored_audio_is_flac_and_gives_the_features_that_would_have_been_stored():
    samples = write_wav("a.wav", chord(1))
    write_wav("b.wav", noise(0.5, rate=22050), 22050)
    features = convert(table_of("a.wav", "b.wav"), out="features").features
    convert("table.jsonl", "--store", "audio", out="audio")
    np.testing.assert_array_equal(stored_audio("audio")["a.wav"], samples[:, 0])
    assert "match their checksums" in shard("verify", "audio").stdout
    described, plain = (json.loads(shard("inspect", one, "--json").stdout) for one in ("audio", "features"))
    assert described["fields"].keys() == {"input", "target"}
    assert described["fields"]["input"]["store"] == "audio"
    assert described["fields"]["input"]["length"] == plain["fields"]["input"]["length"]

    shard("hdf5", "audio", "--out", "computed")
    computed = Speech("computed").features
    np.testing.assert_array_equal(computed["a.wav"], features["a.wav"])
    np.testing.assert_allclose(computed["b.wav"], features["b.wav"], rtol=0, atol=0.01)

    convert("table.jsonl", "--like", "audio", out="alike")
    assert stored_audio("alike").keys() == {"a.wav", "b.wav"}
    for folder, version in (("audio", 2), ("features", 1)):
        with h5py.File(f"{folder}/shard-0000.h5") as file:
            assert file.attrs["format_version"] == version


@pytest.mark.parametrize(
    ("dataset", "place", "value", "expected"),
    [
        ("input/values", 200, 7, "does not match its checksum"),
        ("input/samples", 0, 9000, "its audio is cut short"),
        ("input/samples", 0, -1, "impossible sizes"),
    ],
)
def test_damaged_audio_is_found(dataset, place, value, expected):
    write_wav("a.wav", noise(0.5))
    convert(table_of("a.wav"), "--store", "audio")
    with h5py.File("out/shard-0000.h5", "r+") as file:
        file[dataset][place] = value
    assert expected in error_of(shard("verify", "out", status=2))


def test_shards_of_format_2_still_open():
    shutil.copytree(ROOT / "tests/formats/v2/audio-shards", "kept")
    shard("hdf5", "kept", "--out", "features")
    assert_features(Speech("features").features["a.wav"], stored_audio("kept")["a.wav"], rate=8000, bins=8)


@pytest.mark.quick
def test_a_folder_of_noise_is_cut_into_pieces_without_its_silence():
    samples = noise(32.5, rate=1000)
    samples[10_000:20_000] = 0
    write_wav("musan/music/long.wav", samples, 1000)
    write_wav("musan/short.wav", noise(0.1, rate=1000), 1000)
    # Speech would be over the limit of 10 minutes. The last half second is dropped.
    write_wav("musan/longest.wav", noise(610.5, rate=1000), 1000)
    Path("musan/LICENSE").write_text("text")
    pieces, notes = noise_set("musan", "--sample-rate", 1000, "--mel-bins", 2)
    assert len(pieces) == 3 + 1 + 61
    joined = np.concatenate([pieces[f"music/long.wav{start}"] for start in ("", "+20", "+30")])
    np.testing.assert_array_equal(joined, np.delete(samples[:, 0], slice(10_000, 20_000)))
    assert "1 piece of digital silence" in notes
    assert "Ignored 1 file with no audio" in notes


def test_noise_comes_from_manifests_with_no_transcripts():
    lhotse = pytest.importorskip("lhotse")
    samples = write_wav("n.wav", noise(12))[:, 0]
    recording = lhotse.Recording.from_file("n.wav")
    lhotse.RecordingSet.from_recordings([recording]).to_file("recordings.jsonl.gz")
    lhotse.CutSet.from_cuts([recording.to_cut()]).cut_into_windows(10).to_file("cuts.jsonl.gz")
    Path("kaldi").mkdir()
    Path("kaldi/wav.scp").write_text("n n.wav\n")
    Path("table.csv").write_text("path\nn.wav\n")
    write_records("nemo.json", {"audio_filepath": "n.wav", "duration": 12})
    for source in ("recordings.jsonl.gz", "cuts.jsonl.gz", "kaldi", "table.csv", "nemo.json", "n.wav"):
        pieces = sorted(noise_set(source)[0].values(), key=len, reverse=True)
        np.testing.assert_array_equal(np.concatenate(pieces), samples, err_msg=source)
    assert "Leave out --store" in refused("n.wav", "--noise", "--store", "features")


def test_a_ctc_models_vocabulary_keeps_its_ids_and_has_a_bar_for_the_space():
    write_wav("a.wav", noise(0.5))
    write_records("table.jsonl", {"path": "a.wav", "text": "AB  BÉ"})
    Path("vocab.json").write_text(json.dumps({"B": 5, "<pad>": 0, "<s>": 1, "<unk>": 2, "|": 3, "A": 4}))
    convert("table.jsonl", "--vocab", "vocab.json")
    assert read_field(Path("out"), "target")[0].tolist() == [4, 5, 3, 5, 2]
    for ids, expected in [
        ({"<unk>": 0, "the": 1}, "'the' is not one character"),
        ({"<unk>": 0, "A": 2}, "'A' has no id of its own"),
        ({"eng": {"A": 0}}, "it is nested"),
        ({"A": 0}, "no <unk>"),
    ]:
        Path("vocab.json").write_text(json.dumps(ids))
        assert expected in refused("table.jsonl", "--vocab", "vocab.json")
