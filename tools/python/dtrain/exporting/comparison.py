"""Runs a model and its graph side by side, and compares their outputs, gradients and buffers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from dtrain.exporting.errors import is_users, line_of_error, line_of_function, line_of_trace, summary
from dtrain.exporting.example import Sizes
from dtrain.exporting.flat_model import PREFIX, Call
from dtrain.exporting.restoring import state_restored
from dtrain.exporting.tracing import Graph

#: The graph may round otherwise than the model, where a library takes another path while it is traced.
TOLERANCE = 1e-3
#: A gradient that is this much smaller than the largest is only rounding noise.
NOISE = 1e-5


@dataclass
class Difference:
    what: str
    line: str
    #: Whether it is the model itself that fails at these sizes.
    model_fails: bool = False


class Interpreter(torch.fx.Interpreter):
    """Runs a graph as dtrain does, and shows each value to `watch`."""

    def __init__(self, graph: Graph, watch: Callable[[Any], None]) -> None:
        super().__init__(graph.program.graph_module)
        self.watch = watch
        self.node: torch.fx.Node | None = None
        self.extra_traceback = False

    def run_node(self, node: torch.fx.Node) -> Any:
        self.node = node
        value = super().run_node(node)
        self.watch(value)
        return value

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        is_view = target is torch.ops.aten.view.default
        return (torch.ops.aten.reshape.default if is_view else target)(*args, **kwargs)


def magnitude(tensor: Tensor) -> float:
    return float(tensor.detach().double().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def agree(ours: Tensor | None, theirs: Tensor | None, noise: float = 0) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if torch.equal(ours, theirs) or not theirs.is_floating_point():
        return torch.equal(ours, theirs)
    return torch.allclose(ours, theirs, rtol=0, atol=TOLERANCE * magnitude(theirs) + noise, equal_nan=True)


def gradients(outputs: Sequence[Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor | None]:
    """Returns the gradients of a fixed random mixture of the outputs, which stands for any loss."""
    random = torch.Generator().manual_seed(0)
    differentiable = [output for output in outputs if output.requires_grad]
    if not differentiable or not weights:
        return dict.fromkeys(weights)
    mixtures = [torch.randn(output.shape, generator=random).to(output) for output in differentiable]
    found = torch.autograd.grad(differentiable, list(weights.values()), mixtures, allow_unused=True)
    return {name: one if one is None else one.to_dense() for name, one in zip(weights, found, strict=True)}


class Comparison:
    def __init__(self, model: nn.Module, call: Call, graph: Graph) -> None:
        self.model, self.call, self.graph = model, call, graph

    def difference(self, sizes: Sizes, steps: int = 1, with_gradients: bool = True) -> Difference | None:
        """Takes some steps at these sizes, each on other samples, and leaves the model as it was."""
        copies = {id(buffer): buffer.detach().clone() for buffer in self.model.buffers()}
        buffers = {name: copies[id(one)] for name, one in self.model.named_buffers(remove_duplicate=False)}
        # dtrain lets BatchNorm use its running statistics where a channel has only one value.
        with state_restored(self.model), mock.patch.object(nn.functional, "_verify_batch_size"):
            for step in range(steps):
                tensors = self.call.example.resized(sizes, first_sample=step)
                if found := self.step(tensors, buffers, step, with_gradients and self.model.training):
                    return found
        return None

    def run_model(self, tensors: list[Tensor], seed: int) -> tuple[Tensor, ...]:
        torch.manual_seed(seed)
        return self.call(self.model, [tensor.clone() for tensor in tensors])

    def run_graph(
        self, runner: Interpreter, tensors: list[Tensor], buffers: dict[str, Tensor], seed: int
    ) -> tuple[Tensor, ...]:
        program = self.graph.program
        state = dict(self.model.named_parameters(remove_duplicate=False)) | buffers
        given = (tensor.clone() for tensor in tensors)
        arguments = []
        for spec in program.graph_signature.input_specs:
            if spec.kind is InputKind.USER_INPUT:
                arguments.append(next(given))
            elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                arguments.append(state[str(spec.target).removeprefix(PREFIX)])
            else:
                arguments.append(program.constants[str(spec.target)])
        torch.manual_seed(seed)
        return tuple(runner.run(*arguments, enable_io_processing=False))

    def step(
        self, tensors: list[Tensor], buffers: dict[str, Tensor], seed: int, with_gradients: bool
    ) -> Difference | None:
        parameters = self.model.named_parameters()
        weights = {name: value for name, value in parameters if value.requires_grad and with_gradients}
        try:
            expected = self.run_model(tensors, seed)
            expected_gradients = gradients(expected, weights)
        except Exception as error:
            return Difference(f"the model fails ({summary(error)})", line_of_error(error), model_fails=True)
        runner = Interpreter(self.graph, lambda _: None)
        try:
            outputs = self.run_graph(runner, tensors, buffers, seed)
            found_gradients = gradients(outputs, weights)
        except Exception as error:
            line = line_of_trace(runner.node.meta.get("stack_trace") or "") if runner.node else ""
            return Difference(f"the graph fails ({summary(error)})", line or self.line_of_owner(""))

        if len(outputs) != len(expected) or not all(map(agree, outputs, expected)):
            return Difference("the graph's output is not the model's", self.first_stray_module(tensors, seed))
        for name, buffer in self.model.named_buffers():
            if name in buffers and not agree(buffers[name], buffer):
                return Difference(f"the graph loses a change to the buffer {name}", self.line_of_owner(name))
        unequal = [name for name in weights if not agree(found_gradients[name], expected_gradients[name])]
        largest = max(
            (magnitude(g) for g in expected_gradients.values() if unequal and g is not None), default=0
        )
        for name in reversed(unequal):
            if not agree(found_gradients[name], expected_gradients[name], NOISE * largest):
                return Difference(
                    f"the graph's gradient of {name} is not the model's", self.line_of_owner(name)
                )
        return None

    def line_of_owner(self, name: str) -> str:
        """Returns the forward of the nearest module of the user's that holds this tensor or module."""
        while name:
            name = name.rpartition(".")[0]
            line = line_of_function(self.model.get_submodule(name).forward)
            if line and is_users(line):
                return line
        return line_of_function(self.model.forward)

    def first_stray_module(self, tensors: list[Tensor], seed: int) -> str:
        """Returns the forward of the first module whose output is none of the graph's values."""

        def sums(value: Any) -> list[float]:
            leaves = [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]
            return [float(leaf.detach().double().nan_to_num(0, 0, 0).abs().sum()) for leaf in leaves]

        in_graph: list[float] = []
        buffers = {name: one.clone() for name, one in self.model.named_buffers(remove_duplicate=False)}
        self.run_graph(
            Interpreter(self.graph, lambda value: in_graph.extend(sums(value))), tensors, buffers, seed
        )
        strays: list[str] = []
        with ExitStack() as stack:
            for name, module in self.model.named_modules():

                def check(_module: nn.Module, _inputs: Any, output: Any, name: str = name) -> None:
                    if any(all(abs(one - other) > 1e-6 * one for other in in_graph) for one in sums(output)):
                        strays.append(name)

                stack.enter_context(module.register_forward_hook(check))
            self.run_model(tensors, seed)
        return self.line_of_owner(f"{strays[0]}.forward" if strays else "")
