"""Hugging Face's wav2vec 2.0 takes the waveform, and trains and transcribes as it does in transformers."""

import io
import json
import re
import tarfile
from pathlib import Path

import jiwer
import pytest
import soundfile
import torch
import transformers as hf

import dtrain as package
from architectures import LETTERS, tiny_wav2vec2
from audio_files import write_tunes
from exported_models import exported, padded
from pages import code_blocks, follow
from programs import assert_same_weights, dtrain, execute, read_field, refusal, shard, train
from standin_device import train_on_device
from user_models import SGD, assert_matches_pytorch


@torch.no_grad()
def transcripts_of(model, processor, files):
    """Transcribes one file at a time, as the model's card does."""
    model.eval()
    inputs = (processor(soundfile.read(file)[0], sampling_rate=16000, return_tensors="pt") for file in files)
    return [" ".join(processor.decode(model(**one).logits[0].argmax(1)).split()) for one in inputs]


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_wav2vec2_trains_and_transcribes_as_in_transformers(norm):
    rows = write_tunes(Path(), "tunes", 10)
    Path("vocab.json").write_text(json.dumps({token: index for index, token in enumerate(LETTERS)}))
    shard("audio", "tunes.tsv", "--vocab", "vocab.json", "--store", "audio", "--out", "data")
    # Only the models with layer norms in their convolutions are given a mask.
    extractor = hf.Wav2Vec2FeatureExtractor(return_attention_mask=norm == "layer")
    processor = hf.Wav2Vec2Processor(extractor, hf.Wav2Vec2CTCTokenizer("vocab.json"))
    waveforms = [soundfile.read(io.BytesIO(file))[0] for file in read_field(Path("data"), "input")]
    texts = [rows[Path(bytes(name).decode())] for name in read_field(Path("data"), "name")]

    def batch_of(positions):
        own = [extractor(waveforms[i], sampling_rate=16000)["input_values"][0] for i in positions]
        values, mask = padded(own)
        return {"input_values": values} | ({"attention_mask": mask} if norm == "layer" else {})

    def measure(positions):
        labels, mask = padded([processor.tokenizer(texts[i])["input_ids"] for i in positions], -100)
        return model(**batch_of(positions), labels=labels).loss, mask.sum()

    model = tiny_wav2vec2(feat_extract_norm=norm, do_stable_layer_norm=norm == "layer")
    keys = SGD | {"task": "ctc", "model.file": exported(model, batch_of([0, 1])), "data.train": "data"}
    keys |= {"data.normalize": "utterance", "batch.size": 3, "batch.lanes": 2, "bucket.count": 1}
    keys |= {"schedule.length": "2steps", "optim.lr": 0.002, "data.valid": "data"}
    run = train(keys)
    assert_matches_pytorch(run, model.train(), measure, min_change=1e-3)

    expected = transcripts_of(model, processor, rows)
    assert len("".join(expected)) > 50
    assert dtrain("predict", run.latest, *rows).stdout.splitlines() == expected
    assert run.column("valid", "cer")[-1] == pytest.approx(jiwer.cer(list(rows.values()), expected))

    if norm == "group":
        shard("audio", "tunes.tsv", "--like", "data", "--store", "features", "--out", "features")
        assert "takes the waveform at 16000 Hz" in refusal(keys | {"data.valid": "features"}, "other")
        assert "takes the waveform. Turn them off" in refusal(keys | {"augment.time_masks": 1}, "other")
    else:
        device = train_on_device(keys, "device")
        assert_same_weights(device.weights(), run.weights(), tolerance=1e-5)
        assert device.column("valid", "cer") == run.column("valid", "cer")


@pytest.mark.long
def test_the_manuals_wav2vec2_base_960h_has_the_wer_of_transformers_on_an4_and_is_fine_tuned(shared_data):
    with tarfile.open(shared_data / "an4/an4.tar.xz") as archive:
        archive.extractall(filter="data")
    rows = {}
    for part, count in (("train", 12), ("test", 130)):
        files = Path(f"an4/etc/an4_{part}.fileids").read_text().split()[:count]
        lines = Path(f"an4/etc/an4_{part}.transcription").read_text().splitlines()[:count]
        texts = [re.sub(r" *</?s> *| *\(.*\)", "", line) for line in lines]
        rows = {f"an4/wav/{file}.wav": text for file, text in zip(files, texts, strict=True)}
        Path(f"{part}.tsv").write_text("path\ttext\n" + "".join(f"{a}\t{b}\n" for a, b in rows.items()))
    python, (_, commands) = code_blocks("own-model.md", since="## A Hugging Face speech model")
    follow([python], cluster=None)
    printed = execute("bash", "-e", "-c", commands, timeout=3600).stdout
    print(printed)

    torch.set_num_threads(1)
    name = "facebook/wav2vec2-base-960h"
    model, processor = hf.Wav2Vec2ForCTC.from_pretrained(name), hf.AutoProcessor.from_pretrained(name)
    expected, references = transcripts_of(model, processor, rows), list(rows.values())
    # Two decimals show a single error among the 773 words, or among their characters.
    assert f"wer {jiwer.wer(references, expected):.2%}  cer {jiwer.cer(references, expected):.2%}" in printed

    before = model.lm_head.weight.clone()
    package.load(model, "runs/wav2vec2")
    assert not torch.equal(model.lm_head.weight, before)
    files = list(rows)[:5]
    found = dtrain("predict", "runs/wav2vec2", *files).stdout.splitlines()
    assert found == transcripts_of(model, processor, files)
