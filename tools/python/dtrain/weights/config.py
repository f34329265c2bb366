"""Reads the config that a checkpoint records."""

import re

Config = dict[str, dict[str, str]]
"""The values of a config, by section and then by key. Keys before the first section are in the section ""."""


def parse_config(text: str) -> Config:
    """Parses a config as dtrain writes it, which has no comments. A key with an empty value is left out."""
    config: Config = {"": {}}
    section = config[""]
    for line in map(str.strip, text.split("\n")):
        key, _, value = (part.strip() for part in line.partition("="))
        if line.startswith("["):
            section = config.setdefault(line.strip("[]"), {})
        elif value := re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value:
            section[key] = value
    return config


def validates_ema(config: Config) -> bool:
    """Tells whether validation, and so `dtrain eval`, uses the moving average of the weights."""
    decay = float(config.get("optim", {}).get("ema", 0))
    return decay > 0 and config.get("valid", {}).get("ema") != "false"
