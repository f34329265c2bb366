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
from bench.synthetic import TEXT_CLASSES, TEXT_LENGTH, TEXT_VOCABULARY
from twins.run import IGNORED, Batch, ReferenceRun, read_weights

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 4}
MODELS: dict[str, tuple[Any, dict[str, object]]] = {
    "bert": (
        transformers.BertForSequenceClassification,
        SIZES | {"intermediate_size": 1024, "num_labels": TEXT_CLASSES},
    ),
    "llama": (transformers.LlamaForCausalLM, SIZES | {"intermediate_size": 688}),
}
"""Each model's class, and the settings in which it differs from that class's defaults."""

# transformers builds no mask for an attention that it does not know. Under its own name, "sdpa" would get a
# dense mask from a compiled model, which rules out the causal kernel. The texts have no padding to hide.
UNMASKED = "sdpa_without_a_mask"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)


def build(name: str, attention: str = "sdpa") -> nn.Module:
    kind, settings = MODELS[name]
    config = kind.config_class(
        vocab_size=TEXT_VOCABULARY, use_cache=False, attn_implementation=attention, **settings
    )
    model: nn.Module = kind(config)
    return model


def export(name: str, file: Path) -> None:
    torch.manual_seed(0)
    example = {"input_ids": torch.randint(TEXT_VOCABULARY, (2, TEXT_LENGTH))}
    if name == "bert":
        example["attention_mask"] = (torch.arange(TEXT_LENGTH) < torch.tensor([[TEXT_LENGTH], [3]])).long()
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
