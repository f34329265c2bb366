"""Real pretrained models train on real data, and go back into transformers with the same outputs."""

import gzip
import json
import math
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import sacrebleu
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from PIL import Image

import dtrain as package
from exported_models import exported, next_token_loss, padded
from programs import dtrain, shard, train

pytestmark = pytest.mark.long
RECIPE = {
    "optim.name": "adamw",
    "schedule.name": "cosine",
    "log.every": "10steps",
    "schedule.warmup": "5steps",
}


def sentences(shared_data, name):
    return gzip.decompress((shared_data / f"multi30k/raw/{name}.gz").read_bytes()).decode().splitlines()


def scores_before_training(keys):
    train(keys | {"run.stop_after": "0steps"}, "start")
    return json.loads(dtrain("eval", "start", "--json", "--run.threads", 1).stdout.splitlines()[-1])


def back_in_transformers(model, run):
    package.load(model, run).save_pretrained("saved")
    return type(model).from_pretrained("saved")


@torch.no_grad()
def perplexity(model, rows):
    total = count = 0
    rows = sorted(rows, key=len)
    for first in range(0, len(rows), 32):
        ids, mask = padded(rows[first : first + 32])
        loss, tokens = next_token_loss(model(ids, attention_mask=mask).logits, rows[first : first + 32])
        total, count = total + loss.item(), count + tokens.item()
    return math.exp(total / count)


def test_distilgpt2_learns_captions_whole_and_with_lora(shared_data):
    name = "distilbert/distilgpt2"
    tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModelForCausalLM.from_pretrained(name)
    end = tokenizer.eos_token
    rows = {
        part: tokenizer([f"{end}{line}{end}" for line in sentences(shared_data, f"{part}.en")])["input_ids"]
        for part in ("train", "val")
    }
    for part, ids in rows.items():
        package.write_shards(({"input": np.array(row)} for row in ids), part)
    file = exported(model, tokenizer("A dog runs.", return_tensors="pt"))
    keys = RECIPE | {"task": "lm", "model.file": file, "data.train": "train", "data.valid": "val"}
    keys |= {"batch.tokens": 400, "schedule.length": "40steps"}

    before = perplexity(model, rows["val"])
    ours = scores_before_training(keys)["perplexity"]
    print(f"distilgpt2 before: {ours:.4f} in dtrain, {before:.4f} in transformers")
    assert ours == pytest.approx(before, rel=1e-3)
    for folder, more in [("whole", {"optim.lr": 1e-4}), ("lora", {"optim.lr": 3e-3, "model.lora": "c_attn"})]:
        after = train(keys | more, folder).column("valid", "perplexity")[-1]
        saved = back_in_transformers(model, folder)
        theirs = perplexity(saved, rows["val"])
        print(f"distilgpt2 {folder}: {after:.4f} in dtrain, {theirs:.4f} in transformers")
        assert after == pytest.approx(theirs, rel=1e-3)
        assert after < 0.7 * before

        prompt = tokenizer(f"{end}Two men", return_tensors="pt")
        continued = saved.generate(**prompt, max_new_tokens=50, do_sample=False)[0].tolist()
        answer = dtrain("predict", folder, " ".join(map(str, prompt["input_ids"][0].tolist()))).stdout
        assert [int(word) for word in answer.split()] == continued[: -1 if continued[-1] == 50256 else None]


def test_vit_learns_the_flowers_with_most_of_it_frozen(shared_data):
    name = "google/vit-base-patch16-224"
    with tarfile.open(shared_data / "flowers/flowers.tar") as archive:
        archive.extractall("photos", filter="data")
    folder = next(Path("photos").rglob("roses")).parent
    shard("images", folder, "--out", "train", "--valid-fraction", 0.2, "--valid-out", "valid")
    torch.manual_seed(0)
    model = hf.AutoModelForImageClassification.from_pretrained(
        name, num_labels=5, ignore_mismatched_sizes=True
    )
    keys = RECIPE | {
        "task": "classify",
        "model.file": exported(model, {"pixel_values": torch.randn(1, 3, 224, 224)}),
        "model.freeze": "vit.embeddings, vit.layers.?, vit.layers.10",
        "data.train": "train",
        "data.valid": "valid",
        "image.size": 224,
        "image.mean": "0.5, 0.5, 0.5",
        "image.std": "0.5, 0.5, 0.5",
        "augment.flip": "true",
        "batch.size": 16,
        "optim.lr": 1e-4,
        "optim.groups": "classifier lr=0.003",
        "schedule.length": "1epoch",
    }
    run = train(keys)
    print(f"ViT: {run.events('valid')[-1]}")
    assert run.column("valid", "accuracy")[-1] >= 0.95

    # The image has the model's size, and dtrain's crop of the centre takes all of it.
    Path("one/roses").mkdir(parents=True)
    Image.open(min(folder.glob("roses/*.jpg"))).resize((224, 224)).save("one/roses/rose.png")
    shard("images", "one", "--out", "rose", "--like", "train")
    dtrain("predict", "run", "--data", "rose", "--out", "answers.h5", "--image.centre", 1)
    pixels = torch.tensor(np.array(Image.open("one/roses/rose.png"))).permute(2, 0, 1)[None] / 127.5 - 1
    with h5py.File("answers.h5") as answers, torch.no_grad():
        logits = back_in_transformers(model, "run")(pixels).logits
        np.testing.assert_allclose(logits, answers["output"], atol=1e-4)


def test_t5_learns_to_translate_multi30k(shared_data):
    name = "google-t5/t5-small"
    tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    texts = {}
    for part, count in [("train", None), ("val", 300)]:
        texts[part] = [sentences(shared_data, f"{part}.{side}")[:count] for side in ("en", "de")]
        texts[part][0] = [f"translate English to German: {line}" for line in texts[part][0]]
        for side, lines in zip(("en", "de"), texts[part], strict=True):
            Path(f"{part}.{side}").write_text("\n".join(lines) + "\n")
        shard(
            "text",
            f"{part}.en",
            f"{part}.de",
            "--out",
            part,
            "--vocab",
            hf_hub_download(name, "spiece.model"),
        )
    example = dict(tokenizer("A dog runs.", return_tensors="pt"), decoder_input_ids=torch.tensor([[0, 5, 6]]))
    keys = RECIPE | {"task": "seq2seq", "model.file": exported(model, example), "data.train": "train"}
    keys |= {"data.valid": "val", "valid.metric": "bleu", "batch.tokens": 800, "optim.lr": 3e-4}

    keys["schedule.length"] = "60steps"
    before = scores_before_training(keys)
    after = train(keys).column("valid", "bleu")[-1]
    outputs = dtrain("predict", "run", "val.en", "--run.threads", 1).stdout.splitlines()
    theirs = sacrebleu.corpus_bleu(outputs, [texts["val"][1]]).score
    print(f"T5: BLEU {before['bleu']:.3f} before, {after:.3f} after, {theirs:.3f} by sacreBLEU")
    assert after > before["bleu"]
    assert after == pytest.approx(theirs, abs=1e-6)

    batch = tokenizer(texts["val"][0][:16], return_tensors="pt", padding=True)
    generated = back_in_transformers(model, "run").generate(**batch, max_new_tokens=80)
    assert tokenizer.batch_decode(generated, skip_special_tokens=True) == outputs[:16]
