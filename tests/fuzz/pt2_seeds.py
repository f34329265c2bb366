"""Seeds for the reader of .pt2 files: graphs that are small enough to mutate, with each kind of node."""

import io
import json
import zipfile


def tensor(name):
    return {"as_tensor": {"name": name}}


def node(target, arguments, outputs):
    inputs = [{"name": "a", "arg": argument} for argument in arguments]
    return {"target": target, "inputs": inputs, "outputs": outputs, "metadata": {"nn_module_stack": "a,b,c"}}


def graph(inputs, nodes, output):
    return {"inputs": [tensor(name) for name in inputs], "nodes": nodes, "outputs": [tensor(output)]}


INNER = {
    "as_graph": {"graph": graph("i", [node("torch.ops.aten.sin.default", [tensor("i")], [tensor("o")])], "o")}
}
LITERALS = [
    {"as_sym_ints": [{"as_name": "x"}, {"as_int": -1}]},
    {"as_optional_tensors": [{"as_none": True}, tensor("w")]},
    {"as_floats": [0.5, "-Infinity"]},
    {"as_complex": {"real": 1, "imag": 2}},
    *(
        {f"as_{kind}": code}
        for kind, code in [("layout", 7), ("memory_format", 2), ("device", {}), ("string", "s")]
    ),
]
HIGHER = "torch.ops.higher_order."
AUTOCAST = [{"as_string": "cpu"}, {"as_scalar_type": 13}, {"as_bool": True}, {"as_none": True}]
NODES = [
    node("torch.ops.aten.mul.Tensor", LITERALS, [{"as_tensors": [{"name": "y"}]}, {"as_none": True}]),
    node(f"{HIGHER}cond", [tensor("x"), INNER, INNER, {"as_tensors": [{"name": "w"}]}], [tensor("y")]),
    node(f"{HIGHER}wrap_with_autocast", [*AUTOCAST, INNER, tensor("x")], [tensor("y")]),
    node(f"{HIGHER}wrap_with_set_grad_enabled", [{"as_bool": False}, INNER, tensor("x")], [tensor("y")]),
]


def records(one):
    signature = {
        "input_specs": [{"parameter": {"parameter_name": "a.w"}}, {"user_input": {"arg": tensor("x")}}],
        "output_specs": [{"user_output": {}}],
    }
    module = {
        "graph": graph("wx", [one], "y") | {"tensor_values": {"x": {"dtype": 7}}},
        "signature": signature,
    }
    meta = {"dtype": 7, "sizes": [{"as_int": 2}], "requires_grad": True}
    weight = {"path_name": "w", "is_param": True, "use_pickle": False, "tensor_meta": meta, "place": 0}
    formula = [[0, 0], 2, "mod", 3, "pow", [0, 0], "floordiv", 0, "eq"]
    terms = {"outputs": ["y"], "conditions": [{"formula": formula, "text": "", "line": ""}]}
    contract = {"format_version": 1, "arguments": [{"name": "x", "shape": [2]}], "tokens": {"pad": 0}}
    return {
        "models/model.json": {
            "schema_version": {"major": 8},
            "graph_module": module,
            "range_constraints": {"u0": 0},
        },
        "data/weights/model_weights_config.json": {"config": {"a.w": weight}},
        "data/constants/model_constants_config.json": {"config": {}},
        "extra/dtrain.json": contract | {"non_persistent": ["b"], "training": terms, "evaluation": terms},
    }


def pt2_seeds():
    whole = io.BytesIO()
    with zipfile.ZipFile(whole, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, record in records(NODES[0]).items():
            for place in ("", "extra/eval/"):
                archive.writestr(f"model/{place}{name}", json.dumps(record))
    texts = [
        "\f".join(json.dumps(record, separators=",:") for record in records(one).values()) for one in NODES
    ]
    return [*texts, whole.getvalue()]
