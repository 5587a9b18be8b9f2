"""A graph with its inputs and outputs, as the bytes of an ONNX file."""

import json
from typing import Any, NamedTuple

import numpy as np
import onnx
import spox

from ncjax import __version__
from ncjax.exporting import functions  # noqa: F401 (it fills the table by which tensors take NumPy's calls)
from ncjax.exporting.tensor import Tensor, as_tensor

TYPE_NAMES = {"float64": "double", "str": "string"}  # ONNX's, where they are not NumPy's


def _store_constants_as_weights(graph: onnx.GraphProto) -> None:
    """Turn the nodes that hold constants into initializers, of which a runtime makes one copy fewer."""
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "Loop":
            _store_constants_as_weights(node.attribute[0].g)
        elif node.op_type == "Constant":
            weights = graph.initializer.add()
            weights.CopyFrom(node.attribute[0].t)
            weights.name = node.output[0]
            del graph.node[position]


class Graph(NamedTuple):
    """What a file computes."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    notes: dict[str, Any]  # for the file's metadata

    def signature(self) -> dict[str, dict[str, str]]:
        """The type of each of the `inputs` and the `outputs`, in words."""

        def types(tensors: dict[str, Tensor]) -> dict[str, str]:
            return {name: TYPE_NAMES.get(tensor.dtype.name, tensor.dtype.name) for name, tensor in tensors.items()}

        return {"inputs": types(self.inputs), "outputs": types(self.outputs)}

    def as_bytes(self) -> bytes:
        """The file's content."""
        inputs = {name: tensor.var for name, tensor in self.inputs.items()}
        outputs = {name: tensor.var for name, tensor in self.outputs.items()}
        model = spox.build(inputs, outputs)
        _store_constants_as_weights(model.graph)
        for output in model.graph.output:
            output.type.tensor_type.shape.dim[0].dim_param = "rows"
        model.producer_name = "ncjax"
        model.producer_version = __version__
        onnx.helper.set_model_props(model, {name: json.dumps(note) for name, note in self.notes.items()})
        return model.SerializeToString()


def refusing(x: Any, is_wrong: Any, reason: str) -> Tensor:
    """The rows `x`, unless `is_wrong` holds for any of their values. Then the run fails, with this reason.

    ONNX cannot raise an error. But a position out of range is one, and the runtime's message has that node's name.
    """
    table = onnx.helper.make_tensor_value_info("table", onnx.TensorProto.DOUBLE, [1])
    position = onnx.helper.make_tensor_value_info("position", onnx.TensorProto.INT64, [None, 1])
    found = onnx.helper.make_tensor_value_info("found", onnx.TensorProto.DOUBLE, [None, 1])
    node = onnx.helper.make_node("Gather", ["table", "position"], ["found"], name=reason)
    lookup = onnx.helper.make_model(
        onnx.helper.make_graph([node], "refusal", [table, position], [found]),
        opset_imports=[onnx.helper.make_opsetid("", 21)],
    )
    one = spox.inline(lookup)(as_tensor(np.ones(1)).var, is_wrong.sum(1, keepdims=True).var)["found"]
    return x * Tensor(one)
