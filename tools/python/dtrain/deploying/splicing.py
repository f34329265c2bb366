"""Puts a traced graph inside one that is written in ONNX's text format."""

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

#: The oldest set of operators that PyTorch's exporter writes, so that most runtimes have it.
OPSET = 18
PLACEHOLDER = "MODEL"


def around(inner: ir.Model, graph: str) -> ir.Model:
    """Returns `graph`, with the nodes of `inner` in the place of its node MODEL. That empties `inner`."""
    outer = ir.from_onnx_text(f'<ir_version: {inner.ir_version}, opset_import: ["": {OPSET}]>\n{graph}')
    place = next(node for node in outer.graph.all_nodes() if node.op_type == PLACEHOLDER)
    inputs, outputs, nodes = list(inner.graph.inputs), list(inner.graph.outputs), list(inner.graph)
    weights = list(inner.graph.initializers.values())
    for part in (inner.graph.inputs, inner.graph.outputs, inner.graph.initializers):
        part.clear()
    inner.graph.remove(nodes)
    for value in [*weights, *(value for node in nodes for value in node.outputs)]:
        value.name = f"model.{value.name}"
    for value in weights:
        outer.graph.register_initializer(value)
    for own, given in zip(inputs, place.inputs, strict=True):
        own.replace_all_uses_with(given)  # type: ignore[arg-type]
    for value in outputs:
        value.shape = None
    ir.convenience.replace_nodes_and_values(place.graph, place, [place], nodes, place.outputs, outputs)  # type: ignore[arg-type]
    return NameFixPass()(outer).model
