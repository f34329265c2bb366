"""Fills a PyTorch model with trained weights."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from dtrain.weights.errors import LoadError
from dtrain.weights.source import Source, open_source

Model = TypeVar("Model", bound=nn.Module)

ADAPTER_A, ADAPTER_B = "_lora_A", "_lora_B"
NAMES_SHOWN = 8
TRANSDUCER_HEAD = {"transducer.embedding.weight"} | {
    f"transducer.{layer}.{part}"
    for layer in ("predictor_proj", "encoder_proj", "output")
    for part in ("weight", "bias")
}


def load(model: Model, run: str | os.PathLike[str]) -> Model:
    """Fills `model` in place with the weights that `dtrain eval` would use, and returns it.

    `run` is a run's folder, a checkpoint or a safetensors file. LoRA adapters are merged into their weights.
    The model keeps its ties, dtypes and devices, and may be wrapped by DDP or `torch.compile`.

    Raises `LoadError`, and leaves the model unchanged, if the weights are damaged or do not fit it.
    """
    fill({"": model}, open_source(run))
    return model


@dataclass
class Slot:
    """One tensor of a model. It has several names if it is tied."""

    tensor: Tensor
    names: list[str] = field(default_factory=list)
    required: bool = False
    """A non-persistent buffer is not required, since an export leaves it out and it may be only a cache."""


def named_tensors(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor, bool]]:
    """Yields each parameter and buffer, by its name with no wrappers, and whether `state_dict` has it."""
    for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
        yield prefix + name, parameter, True
    for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
        yield prefix + name, buffer, name not in module._non_persistent_buffers_set
    # `named_children` would leave out the second name of a module that is used twice.
    for name, child in module._modules.items():
        is_wrapper = name == "_orig_mod" or isinstance(module, DataParallel | DistributedDataParallel)
        if child is not None:
            yield from named_tensors(child, prefix if is_wrapper else f"{prefix}{name}.")


def slots_of(parts: Mapping[str, nn.Module]) -> list[Slot]:
    slots: dict[int, Slot] = {}
    for name, tensor, persistent in chain.from_iterable(map(named_tensors, parts.values(), parts)):
        if tensor.is_meta or nn.parameter.is_lazy(tensor):
            raise LoadError(
                f"the model's {name} has no storage to fill. Build the model on a real device, and call it "
                "once if it has lazy layers."
            )
        slot = slots.setdefault(id(tensor), Slot(tensor))
        slot.names.append(name)
        slot.required |= persistent
    return list(slots.values())


def without_wrappers(saved: dict[str, Tensor], own_names: set[str]) -> dict[str, Tensor]:
    """Drops what DDP and `torch.compile` added to the names, if the saved model was wrapped."""
    saved = {name.replace("_orig_mod.", ""): tensor for name, tensor in saved.items()}
    if own_names.isdisjoint(saved) and all(name.startswith("module.") for name in saved):
        return {name.removeprefix("module."): tensor for name, tensor in saved.items()}
    return saved


def have_same_values(first: Tensor, second: Tensor) -> bool:
    return first.equal(second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


@dataclass
class Update:
    """The saved values for one tensor of the model, and the adapters B and A that are to be merged in."""

    tensor: Tensor
    values: Tensor
    adapters: tuple[Tensor, Tensor] | None

    def apply(self) -> None:
        if self.adapters is None:
            self.tensor.copy_(self.values)
            return
        exact = torch.promote_types(self.values.dtype, torch.float32)
        self.tensor.copy_(self.values.to(exact).addmm(*(factor.to(exact) for factor in self.adapters)))


class Matching:
    """Pairs a model's tensors with the saved ones, and notes what does not fit."""

    def __init__(self, slots: list[Slot], saved: dict[str, Tensor]) -> None:
        self.unmatched = without_wrappers(saved, {name for slot in slots for name in slot.names})
        self.updates: list[Update] = []
        self.missing: list[str] = []
        self.reshaped: list[str] = []
        self.untied: list[str] = []
        for slot in slots:
            self.match(slot)

    def match(self, slot: Slot) -> None:
        found = {name: self.unmatched.pop(name) for name in slot.names if name in self.unmatched}
        adapters = [pair for name in slot.names if (pair := self.take_adapters(name, slot.tensor.shape))]
        shape = list(slot.tensor.shape)
        reshaped = [
            f"{name} is {list(values.shape)} but {shape} in the model"
            for name, values in found.items()
            if list(values.shape) != shape
        ]
        if not found or reshaped:
            if slot.required:
                self.missing += [] if found else slot.names
                self.reshaped += reshaped
            return
        values, *others = found.values()
        if not all(have_same_values(values, other) for other in others):
            self.untied.append(" = ".join(found))
        self.updates.append(Update(slot.tensor, values, adapters[0] if adapters else None))

    def take_adapters(self, name: str, shape: torch.Size) -> tuple[Tensor, Tensor] | None:
        if not {name + ADAPTER_A, name + ADAPTER_B} <= self.unmatched.keys():
            return None
        b, a = self.unmatched.pop(name + ADAPTER_B), self.unmatched.pop(name + ADAPTER_A)
        if not (b.dim() == a.dim() == 2 and b.shape[1] == a.shape[0] and (b.shape[0], a.shape[1]) == shape):
            self.reshaped.append(
                f"the adapters of {name} are {list(b.shape)} × {list(a.shape)} but {list(shape)} in the model"
            )
        return b, a

    def faults(self) -> list[str]:
        """Returns a line for each kind of misfit."""
        kinds = {
            "missing from the file": self.missing,
            "unexpected in the file": list(self.unmatched),
            "of another shape": self.reshaped,
            "tied in the model, but different in the file": self.untied,
        }
        return [
            f"  {len(names)} {kind}: {', '.join(names[:NAMES_SHOWN])}{', …' * (len(names) > NAMES_SHOWN)}"
            for kind, names in kinds.items()
            if names
        ]


def fill(parts: Mapping[str, nn.Module], source: Source) -> None:
    """`parts` has the modules to fill, each by the prefix of its names."""
    matching = Matching(slots_of(parts), source.tensors())
    # An encoder may be loaded without the layers that task transducer has added to it.
    for name in TRANSDUCER_HEAD if matching.unmatched.keys() >= TRANSDUCER_HEAD else ():
        del matching.unmatched[name]
    if faults := matching.faults():
        opening = f"the weights in {source.path} do not fit this model. Build it as it was for training."
        raise LoadError("\n".join([opening, *faults]))
    # Autocast would round the product of the adapters.
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for update in matching.updates:
            update.apply()
