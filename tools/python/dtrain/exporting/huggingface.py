"""The switches and special tokens of Hugging Face's models, found without importing transformers."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch import Tensor, nn

from dtrain.exporting.errors import ExportError, line_of_function

#: These draw in Python which layers to skip, or which frames to hide.
LAYERDROPS = ("layerdrop", "encoder_layerdrop", "decoder_layerdrop")
SPEC_AUGMENTS = ("mask_time_prob", "mask_feature_prob")


def configs_of(model: nn.Module) -> list[Any]:
    """Returns the configs of the model and its parts, the outermost first."""
    configs = (getattr(module, "config", None) for module in model.modules())
    return list({id(config): config for config in configs if hasattr(config, "model_type")}.values())


def refuse_random_switches(model: nn.Module) -> None:
    for config in configs_of(model):
        wanted = [f"{name}=0.0" for name in LAYERDROPS if getattr(config, name, 0)]
        if getattr(config, "apply_spec_augment", False) and any(getattr(config, n, 0) for n in SPEC_AUGMENTS):
            wanted.append("apply_spec_augment=False")
        if wanted:
            raise ExportError(
                "The model chooses in Python which layers to skip or frames to hide, and the graph would "
                f"keep one choice for good. Give its config or from_pretrained {', '.join(wanted)}. dtrain "
                "has a SpecAugment of its own, under [augment].",
                line_of_function(model.forward),
            )


@contextmanager
def switched_for_export(model: nn.Module) -> Iterator[None]:
    """Turns off, for a while, the switches that change what a model keeps but not what it computes."""
    with ExitStack() as stack:
        for config in configs_of(model):
            if getattr(config, "use_cache", False):
                stack.callback(setattr, config, "use_cache", True)
                config.use_cache = False
            # The other ways to run a mixture of experts have a loop or an operator in Python.
            if (experts := getattr(config, "_experts_implementation_internal", None)) is not None:
                stack.callback(setattr, config, "_experts_implementation_internal", experts)
                config._experts_implementation_internal = "batched_mm"
        checkpointed = [part for part in model.modules() if vars(part).get("gradient_checkpointing") is True]
        for part in checkpointed:
            stack.enter_context(mock.patch.object(part, "gradient_checkpointing", False))
        if checkpointed:
            warnings.warn("A graph has no gradient checkpointing. Give model.recompute.", stacklevel=4)
        yield


def special_tokens(model: nn.Module) -> dict[str, int]:
    """Returns the ids of the pad, start and end tokens, as far as the model's config has them."""
    sources = [*configs_of(model)[:1], getattr(model, "generation_config", None)]
    names = {
        "pad": ["pad_token_id"],
        "start": ["decoder_start_token_id", "bos_token_id"],
        "end": ["eos_token_id"],
    }
    tokens = {}
    for token, attributes in names.items():
        values = [getattr(source, attribute, None) for attribute in attributes for source in sources]
        ids = [value[0] if isinstance(value, list | tuple) and value else value for value in values]
        if known := [value for value in ids if isinstance(value, int) and value >= 0]:
            tokens[token] = known[0]
    return tokens


def speech_outputs(
    model: nn.Module, arguments: dict[str, Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Returns the frames of a model like wav2vec 2.0, and with a mask also their lengths.

    Any other model's outputs stay as they are.
    """
    name, frames = next(iter(outputs.items()))
    count_frames = getattr(model, "_get_feat_extract_output_lengths", None)
    is_speech = "input_values" in arguments and name in ("logits", "last_hidden_state")
    if not is_speech or count_frames is None or frames.dim() != 3:
        return outputs
    if "attention_mask" not in arguments:
        return {name: frames}
    return {name: frames, "lengths": count_frames(arguments["attention_mask"].sum(1)).long()}


def most_positions(model: nn.Module) -> int | None:
    """Returns the longest sequence that the model has learned positions for, if its config tells."""
    for config in configs_of(model)[:1]:
        limit = getattr(config, "max_position_embeddings", None)
        for name, module in model.named_modules():
            is_table = isinstance(module, nn.Embedding) and ("pos" in name or name.endswith("wpe"))
            if is_table and isinstance(limit, int) and limit <= module.num_embeddings <= limit + 2:
                return limit
    return None
