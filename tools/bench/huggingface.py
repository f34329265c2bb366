"""The Hugging Face models that dtrain trains from a .pt2 file, and that the peers train as they are.

As a program, this exports one of them. The arguments are the model's name and the output file.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import dtrain
from bench import synthetic
from twins.run import IGNORED, Batch, ReferenceRun, read_weights

SMALL: dict[str, object] = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": synthetic.TEXT_VOCABULARY,
}
MODELS: dict[str, tuple[Any, dict[str, object]]] = {
    "bert": (
        transformers.BertForSequenceClassification,
        SMALL | {"intermediate_size": 1024, "num_labels": synthetic.TEXT_CLASSES},
    ),
    "llama": (transformers.LlamaForCausalLM, SMALL | {"intermediate_size": 688}),
    "vit": (
        transformers.ViTForImageClassification,
        {"num_hidden_layers": 3, "num_labels": synthetic.CLASSES},
    ),
    "gpt2": (transformers.GPT2LMHeadModel, {"num_hidden_layers": 2}),
}
"""Each model's class, and the settings in which it differs from that class's defaults."""

# transformers builds no mask for an attention that it does not know. Under its own name, "sdpa" would get a
# dense mask from a compiled model, which rules out the causal kernel. The texts have no padding to hide.
UNMASKED = "sdpa_without_a_mask"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)


def build(name: str, attention: str = "sdpa") -> nn.Module:
    kind, settings = MODELS[name]
    model: nn.Module = kind(kind.config_class(use_cache=False, attn_implementation=attention, **settings))
    return model


def example_batch(name: str) -> dict[str, torch.Tensor]:
    if name == "vit":
        return {"pixel_values": torch.rand(2, 3, synthetic.SIDE, synthetic.SIDE)}
    length = synthetic.TEXT_LENGTH
    example = {"input_ids": torch.randint(synthetic.TEXT_VOCABULARY, (2, length))}
    if name == "bert":
        example["attention_mask"] = (torch.arange(length) < torch.tensor([[length], [3]])).long()
    return example


def export(name: str, file: Path) -> None:
    torch.manual_seed(0)
    example = example_batch(name)
    dtrain.export(build(name), example, file)


class HuggingFaceRun(ReferenceRun):
    """A run of an exported model, rebuilt with the transformers model that it was exported from."""

    def __init__(self, checkpoint: Path, name: str) -> None:
        self.name = name
        super().__init__(checkpoint)

    def make_model(self) -> nn.Module:
        return build(self.name, UNMASKED)

    def load_weights(self, checkpoint: Path) -> None:
        # A checkpoint also has the non-persistent buffers, which a state_dict leaves out.
        saved = read_weights(checkpoint)
        self.model.load_state_dict({name: saved[name] for name in self.model.state_dict()})

    def batch(self, positions: Sequence[int]) -> Batch:
        if self.name == "vit":
            return super().batch(positions)
        tokens = torch.stack([self.inputs[position] for position in positions]).long()
        if self.task == "lm":
            return Batch((tokens,), F.pad(tokens[:, 1:], (0, 1), value=IGNORED), tokens[:, 1:].numel())
        labels = torch.stack([self.targets[position] for position in positions])
        return Batch((tokens,), labels.long().flatten(), len(tokens))

    def summed_loss(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return super().summed_loss(outputs.logits, batch)


if __name__ == "__main__":
    torch.set_num_threads(1)
    export(sys.argv[1], Path(sys.argv[2]))
