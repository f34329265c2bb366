"""Traces a pipeline into an ONNX graph, and leaves nothing of this machine in that."""

from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from onnxscript.function_libs.torch_lib.ops import core as torch_lib
from torch.export import Dim
from torch.fx.experimental import _config as shape_settings

from dtrain.deploying.conditions import REQUIRE, require_in_onnx
from dtrain.deploying.pipeline import BATCH, Pipeline
from dtrain.deploying.splicing import OPSET
from dtrain.exporting.errors import ExportError, summary
from dtrain.exporting.stand_ins import RECURRENT
from dtrain.exporting.tracing import quietly

TRANSLATIONS: dict[Any, Any] = {
    REQUIRE: require_in_onnx,
    **{
        RECURRENT[getattr(torch, name)]: getattr(torch_lib, f"aten_{name}")
        for name in ("lstm", "gru")
        if hasattr(torch_lib, f"aten_{name}")
    },
}


def first_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None and not isinstance(error, ExportError):
        error = error.__cause__
    return error


def simplified(model: ir.Model) -> ir.Model:
    """Does what the exporter's optimizer does, less its rewrite rules, which take `x + 1e-9` for `x`."""
    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    tidy = ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )
    return tidy(model).model


def traced(pipeline: Pipeline) -> ir.Model:
    sizes = pipeline.traced_sizes
    batch = pipeline.random_batch(sizes)
    varying: Any = torch.export.ShapesCollection()
    for tensor, one in zip(batch, pipeline.inputs, strict=True):
        axes = enumerate([BATCH, *one.shape])
        varying[tensor] = {axis: Dim.AUTO for axis, name in axes if isinstance(name, str) and sizes[name] > 1}
    try:
        # Without this setting, a trace assumes that no size is 1.
        with quietly(), shape_settings.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            program = torch.export.export(pipeline, batch, dynamic_shapes=varying, strict=False)
            converted = torch.onnx.export(
                program,
                input_names=[one.name for one in pipeline.inputs],
                output_names=list(pipeline.outputs),
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            return simplified(converted.model)  # type: ignore[union-attr]
    except Exception as error:
        if isinstance(cause := first_cause(error), ExportError):
            raise cause from None
        raise ExportError(
            f"PyTorch cannot convert the model to ONNX ({summary(cause)}). Write that part in other "
            "operators, and train the new export with model.init set to this run."
        ) from error


def name_axes(value: ir.Value, names: list[str]) -> None:
    """Names the axes that vary, in order. One with no name left becomes unknown."""
    left = iter(names)
    value.shape = ir.Shape(
        [size if isinstance(size, int) else next(left, None) for size in value.shape or ()]
    )


def strip(model: ir.Model) -> None:
    """Drops the exporter's notes, which have paths and stack traces, and the shapes of inner values.

    Those shapes hold only near the traced sizes, and a runtime plans its memory by them.
    """
    for graph in (model.graph, *model.graph.subgraphs()):
        values = [
            *graph.inputs,
            *graph.initializers.values(),
            *(one for node in graph for one in node.outputs),
        ]
        for part in (graph, *graph, *values):
            part.metadata_props.clear()
            part.doc_string = None
        for value in values:
            if value.producer() is not None and value not in model.graph.outputs:
                value.shape = None


def convert(pipeline: Pipeline) -> ir.Model:
    model = traced(pipeline)
    strip(model)
    for value, one in zip(model.graph.inputs, pipeline.inputs, strict=True):
        sizes = zip(value.shape or (), [BATCH, *one.shape], strict=True)
        value.shape = ir.Shape([size if isinstance(size, int) else name for size, name in sizes])
    for value, names in zip(model.graph.outputs, pipeline.outputs.values(), strict=True):
        name_axes(value, [BATCH, *names])
    return pipeline.wrap(model)
