"""Describes a checkpoint's model in the form of an export's `model.json`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dtrain.models.language_model import marks_lines
from dtrain.weights.config import Config, validates_ema

EXPORT_FORMAT, EXPORT_VERSION = "dtrain-export", 2

# An older checkpoint or export lacks some keys, which then have these values, as they do in dtrain.
MODEL = {
    **dict.fromkeys(("width", "layers", "heads", "ffn", "dropout", "kernel", "channels"), 0),
    **{"norm": "pre", "tie": "none", "attention_dropout": 0, "activation_dropout": 0},
}
TRANSDUCER = {"joiner": "auto", "context": 2}
IMAGE = {"size": 224, "centre": 0.875, "mean": "0.485, 0.456, 0.406", "std": "0.229, 0.224, 0.225"}
DECODE: dict[str, dict[str, Any]] = {
    "seq2seq": {"beam": 1, "nbest": 1, "length_penalty": 1, "max_ratio": 2, "max_extra": "auto"},
    "ctc": {"beam": 1, "nbest": 1},
    "transducer": {"beam": 1, "nbest": 1, "max_symbols": 10},
    "detect": {"min_score": 0.25, "max_objects": 3000, "overlap": 0.7},
    "lm": {"max_new_tokens": 50},
}


def typed(value: Any) -> Any:
    """Returns a key's text as a number, if it is one."""
    for number in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return number(value)
    return value


def with_defaults(config: Config, section: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of `defaults`, each with the config's value unless that is absent or `auto`."""
    given = config.get(section, {})
    return {
        key: typed(default if given.get(key, "auto") == "auto" else given[key])
        for key, default in defaults.items()
    }


def model_sizes(config: Config, task: str) -> dict[str, Any]:
    """Returns the keys of the parts that dtrain builds: a built-in model, and a transducer's head."""
    built_in = {} if "file" in config["model"] else MODEL
    return with_defaults(config, "model", built_in | (TRANSDUCER if task == "transducer" else {}))


def describe_model(config: Config) -> dict[str, Any]:
    keys, sizes = config["model"], model_sizes(config, config[""]["task"])
    if "file" in keys:
        return {"file": Path(keys["file"]).name} | sizes
    return {"name": keys["name"], **sizes, "options": keys.get("options", "")}


def describe_images(config: Config) -> dict[str, Any]:
    image = with_defaults(config, "image", IMAGE | {"shorter": "none"})
    size, centre = image["size"], image["centre"]
    if config[""]["task"] == "detect":
        shorter = size if image["shorter"] == "none" else image["shorter"]
        return {"size": size, "shorter": shorter, "pad_to_multiple": 32, "pad_level": 114}

    def by_channel(key: str) -> list[float]:
        values = [float(value) for value in str(image[key]).replace(",", " ").split()]
        return values * 3 if len(values) == 1 else values

    resize = round(size / centre)
    return {
        "size": size,
        "centre": centre,
        "resize": resize,
        "mean": by_channel("mean"),
        "std": by_channel("std"),
    }


def conventions(config: Config, source: dict[str, Any]) -> dict[str, Any]:
    """Returns how the task presents its data to a built-in model."""
    match config[""]["task"]:
        case "classify" | "regress":
            return {"uint8_divisor": 255}
        case "seq2seq":
            return {"special_tokens": {"pad": 0, "start": 1, "end": 2}, "token_offset": 3}
        case "ctc" | "transducer":
            normalize = "utterance" if config["data"].get("normalize") == "utterance" else "none"
            return {"special_tokens": {"blank": 0}, "token_offset": 1, "normalize": normalize}
        case "lm":
            marks = ("start", "end") if marks_lines(source) else ()
            return {"special_tokens": dict.fromkeys(marks, source["ids"]), "token_offset": 0}
    return {}


def describe(config: Config, data: dict[str, Any], step: int) -> dict[str, Any]:
    """`data` is the checkpoint's description of its fields."""
    task = config[""]["task"]
    description: dict[str, Any] = {
        "format": EXPORT_FORMAT,
        "format_version": EXPORT_VERSION,
        "task": task,
        "model": describe_model(config),
        "decode": with_defaults(config, "decode", DECODE.get(task, {})),
        **data,
        **{side: {"name": side} | data[side] for side in ("input", "target") if side in data},
    }
    if any(field.get("encoded") for field in (data["input"], *data.get("more_inputs", ()))):
        description["image"] = describe_images(config)
    if task == "detect":
        # A detector's further fields are the annotations, which the model does not take.
        description.pop("more_inputs", None)
    which = {"step": step, "ema": validates_ema(config), "averaged": []}
    return description | conventions(config, data["input"]) | which
