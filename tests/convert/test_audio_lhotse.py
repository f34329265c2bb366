"""dtrain-shard audio on Lhotse's cut manifests, compared with the audio that Lhotse loads for them."""

import numpy as np
import pytest

from audio_files import (
    Speech,
    assert_features,
    assert_resampled,
    chord,
    convert,
    fbank,
    frames_in,
    noise,
    refused,
    write_records,
    write_wav,
)

pytestmark = pytest.mark.quick

lhotse = pytest.importorskip("lhotse")


def make_cut(samples, *spans, name="r"):
    write_wav(f"{name}.wav", samples)
    cut = lhotse.Recording.from_file(f"{name}.wav").to_cut()
    cut.supervisions = [
        lhotse.SupervisionSegment(
            f"{name}-{number}", name, start, duration, cut.channel, text=f"say {number}"
        )
        for number, (start, duration) in enumerate(spans)
    ]
    return cut


def saved(*cuts, path="cuts.jsonl.gz"):
    lhotse.CutSet.from_cuts(cuts).to_file(path)
    return path


def audio_by_supervision(cut):
    parts = cut.trim_to_supervisions(keep_overlapping=False)
    return {part.supervisions[0].id: part.load_audio().mean(0) * 32768 for part in parts}


@pytest.mark.parametrize("path", ["cuts.jsonl.gz", "cuts.json"])
def test_each_supervision_is_a_sample(path):
    cut = make_cut(noise(3), (0.75, 1), (1.5, 1), (2.5, 0.25)).truncate(offset=0.5)
    cut.supervisions[2].text = None
    data = convert(saved(cut, make_cut(noise(1), name="bare"), path=path))
    assert data.texts == {"r-0": "say 0", "r-1": "say 1"}
    for name, features in data.features.items():
        assert_features(features, audio_by_supervision(cut)[name])
    for note in ("several supervisions", "1 supervision with no text", "1 cut with no supervision"):
        assert note in data.notes


def test_a_supervision_across_windows_is_taken_whole_and_once():
    cut = make_cut(noise(3), (0.5, 2))
    data = convert(saved(*cut.cut_into_windows(1)))
    assert data.names == ["r-0"]
    assert_features(data.features["r-0"], audio_by_supervision(cut)["r-0"])


def test_a_supervision_that_overlaps_another_is_taken_once():
    cut = make_cut(noise(3), (0, 2), (0.5, 0.5), (1.5, 1))
    data = convert(saved(*cut.trim_to_supervisions()))
    assert sorted(data.names) == ["r-0", "r-1", "r-2"]
    assert "that another cut has too" in data.notes


def test_the_supervision_selects_the_channels():
    cut = make_cut(noise(1, channels=2), (0, 0.5), (0.5, 0.5))
    cut.supervisions[1].channel = 1
    data = convert(saved(cut))
    assert_features(data.features["r-0"], cut.load_audio()[:, :8000].mean(0) * 32768)
    assert_features(data.features["r-1"], cut.load_audio()[1, 8000:] * 32768)


@pytest.mark.parametrize("speed", [0.9, 1.1])
@pytest.mark.parametrize("span", [(0, 2), (0.99, 0.99)])
def test_speed_and_volume_are_applied(speed, span):
    cut = make_cut(chord(2), span).perturb_speed(speed).perturb_volume(0.5)
    ((name, audio),) = audio_by_supervision(cut).items()
    assert_resampled(convert(saved(cut)).features[name], audio)


def test_tempo_is_applied_and_keeps_the_pitch():
    # Lhotse's own tempo needs SoX, which torchaudio no longer has. The recording is two tones in turn.
    hertz = np.repeat([[500], [2000]], 16000, 0)
    tones = (8000 * np.sin(2 * np.pi * hertz * np.arange(32000)[:, None] / 16000)).astype(np.int16)
    cut = make_cut(tones, (0.5, 1.25)).perturb_tempo(1.25)
    (features,) = convert(saved(cut)).features.values()
    assert len(features) == frames_in(cut.supervisions[0].duration)
    low, high = fbank(tones)[[0, -1]].argmax(1)
    assert set(features[:35].argmax(1)) == {low}
    assert set(features[45:-1].argmax(1)) == {high}


MIXES = {
    "noise": lambda cut, other: cut.mix(
        other.truncate(offset=0.3, duration=0.5), offset_other_by=0.2, snr=10
    ),
    "longer noise": lambda cut, other: cut.mix(other, snr=-12),
    "no ratio": lambda cut, other: cut.perturb_volume(0.5).mix(other),
    "padded": lambda cut, _: cut.pad(1.5, direction="both"),
    "padded, then mixed": lambda cut, other: (
        cut.pad(1.5, direction="left").mix(other, snr=5).mix(other, snr=9)
    ),
    "noise first": lambda cut, other: other.mix(cut, offset_other_by=0.5, snr=3).perturb_volume(2),
}


def test_mixed_and_padded_cuts_are_the_audio_that_lhotse_loads():
    other = make_cut(noise(2, seed=1) // 3, name="other")
    cuts = {name: mix(make_cut(noise(1), (0, 1), name=name), other) for name, mix in MIXES.items()}
    data = convert(saved(*cuts.values()))
    assert len(data.names) == len(cuts)
    for cut in cuts.values():
        assert_features(data.features[cut.supervisions[0].id], cut.load_audio() * 32768)


def test_a_mixed_cut_at_another_speed_is_the_audio_that_lhotse_loads():
    other = make_cut(chord(2)[::-1], name="other")
    cut = make_cut(chord(1), (0, 1)).mix(other, offset_other_by=0.25, snr=6).perturb_speed(0.9)
    (features,) = convert(saved(cut)).features.values()
    assert_resampled(features, cut.load_audio() * 32768)


def test_each_supervision_of_a_mixed_cut_is_a_sample_with_all_that_overlaps_it():
    second = make_cut(noise(2, seed=1), (0, 1), (1.5, 0.5), name="second").truncate(duration=1.75)
    cut = make_cut(noise(1), (0.25, 0.75)).mix(second, offset_other_by=0.5, snr=3)
    data = convert(saved(cut))
    audio = cut.load_audio()[0] * 32768
    assert_features(data.features.pop("r-0"), audio[4000:16000])
    assert_features(data.features.pop("second-0"), audio[8000:24000])
    assert not data.features
    assert "1 supervision of which a mixed cut has only a part" in data.notes


def test_a_sample_does_not_get_the_speech_of_a_supervision_that_is_left_out():
    cut = make_cut(noise(1), (0, 1)).append(make_cut(noise(2, seed=1), (0, 2), name="second"))
    (features,) = convert(saved(cut.truncate(duration=2.5))).features.values()
    assert_features(features, cut.load_audio()[0, :16000] * 32768)


def test_resampling_down_removes_the_high_frequencies():
    cut = make_cut(noise(1), (0, 1))
    whole = convert(saved(cut)).features["r-0"]
    narrow = convert(saved(cut.resample(8000))).features["r-0"]
    assert abs(whole - narrow)[2:-2, :50].mean() < 0.02
    assert (whole - narrow)[2:-2, 65:].min() > 10


def test_all_of_lhotses_speeds_of_an_utterance_stay_in_one_split():
    cut = make_cut(noise(3), *((number / 10, 0.1) for number in range(30)))
    convert(
        saved(cut, cut.perturb_speed(0.9), cut.perturb_speed(1.1)),
        "--valid-fraction",
        0.4,
        "--valid-out",
        "valid",
    )
    held = Speech("valid").names
    assert len(held) == 3 * len({name.partition("_sp")[0] for name in held})


def test_the_length_comes_from_the_audio_and_not_the_manifest():
    manifest = saved(make_cut(noise(1), (0, 1)))
    longer = write_wav("r.wav", noise(2))
    data = convert(manifest)
    assert_features(data.features["r-0"], longer)
    assert "true length" in data.notes


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda cut: cut.reverb_rir(cut.recording), "the transform 'ReverbWithImpulseResponse'"),
        (lambda cut: cut.mix(make_cut(noise(1, channels=2), name="two")), "a MultiCut as a track"),
        (lambda cut: cut.pad(2).normalize_loudness(-20), "the transform 'LoudnessNormalization'"),
        (lambda cut: cut.pad(700), "limits of 0 to 10 minutes"),
        (lambda cut: cut.drop_supervisions(), "1 cut with no supervision"),
    ],
)
def test_unsupported_cuts_are_refused_by_name(change, expected):
    assert expected in refused(saved(change(make_cut(noise(1), (0, 1)))))


def test_url_sources_are_refused_and_commands_need_a_flag():
    cut = make_cut(noise(1), (0, 1))
    expected = audio_by_supervision(cut)["r-0"]
    cut.recording.sources = [lhotse.AudioSource("url", [0], "s3://bucket/r.wav")]
    assert "the type 'url'" in refused(saved(cut))
    cut.recording.sources = [lhotse.AudioSource("command", [0], "cat r.wav")]
    assert "--allow-commands" in refused(saved(cut))
    assert_features(convert(saved(cut), "--allow-commands").features["r-0"], expected)


@pytest.mark.parametrize("key", ["start", "channel", "supervisions", "recording"])
@pytest.mark.parametrize("value", ["text", [[]], {"a": None}])
def test_a_damaged_cut_is_refused_with_its_line(key, value):
    record = make_cut(noise(1), (0, 1)).to_dict() | {key: value}
    assert refused(write_records("cuts", record)).startswith("cuts:1: the cut 'r' has no ")


def test_real_manifests_are_read_or_refused_with_a_remedy(shared_data):
    root = shared_data / "formats/lhotse"
    fixtures = root / "test/fixtures"
    data = convert(*(fixtures / name / "cuts.json" for name in ("ami", "libri", "ljspeech")), "--root", root)
    assert [len(features) for features in data.features.values()] == [134, 98, 998, 152, 158]
    assert data.texts["LJ002-0020"] == "IN EIGHTEEN THIRTEEN"
    assert "stored features of 4 cuts unread" in data.notes

    featured = lhotse.load_manifest(fixtures / "libri/cuts.json")[0]
    assert "has stored features" in refused(saved(featured.drop_recording()))
    for file in [*fixtures.rglob("audio.json"), fixtures / "supervision.json", *fixtures.rglob("*.jsonl.gz")]:
        assert "lhotse cut simple" in refused(file)
    assert "no supervision" in refused(fixtures / "libri/cuts_no_feats.json", "--root", root)
    assert "--allow-commands" in refused(shared_data / "formats/kaldi/mini_librispeech")

    mixed = fixtures / "mix_cut_test/overlayed_audio_cut_manifest.json"
    data = convert(mixed, "--root", root)
    (cut,) = lhotse.load_manifest(mixed).with_recording_path_prefix(root)
    audio = cut.load_audio()[0] * 32768
    for one in cut.supervisions:
        spoken = audio[round(one.start * 16000) :][: round(one.duration * 16000)]
        assert_resampled(data.features.pop(one.id), spoken, bins=80)
    assert not data.features
