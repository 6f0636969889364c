"""Writing an ONNX graph node by node, and running it."""

import os
import runpy
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
# TensorProto.DataType, by NumPy's name.
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7}


class Graph:
    """A model under construction. A value is the name of an input, or of a node's output."""

    def __init__(self) -> None:
        opsets = [{"version": 20}, {"domain": CONTRIB, "version": 1}]
        self._model = _model_type()(ir_version=9, opset_import=opsets)

    def input(self, name: str, dtype: str) -> str:
        self._model.graph.input.add(name=name, type=_tensor_type(dtype))
        return name

    def node(self, kind: str, *inputs: Any, domain: str = "", **attributes: float) -> str:
        """Add an operator. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{kind}{len(self._model.graph.node)}"
        node = self._model.graph.node.add(op_type=kind, domain=domain, input=names, output=[output])
        for name, value in attributes.items():
            if isinstance(value, int):
                node.attribute.add(name=name, type="INT", i=value)
            else:
                node.attribute.add(name=name, type="FLOAT", f=value)
        return output

    def into_session(self, output: str, threads: int) -> Any:
        """Compile the graph for the CPU. This uses it up, to free its copy of the weights."""
        # ONNX Runtime reports usage to Microsoft, unless this is set before its import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._model.graph.output.add(name=output, type=_tensor_type("float32"))
        model = self._model.SerializeToString()
        del self._model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def _constant(self, values: Any) -> str:
        array, constants = np.asarray(values), self._model.graph.initializer
        name = f"constant{len(constants)}"
        kind = ELEMENT_TYPES[array.dtype.name]
        constants.add(name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes())
        return name


def _tensor_type(dtype: str) -> dict[str, Any]:
    return {"tensor_type": {"elem_type": ELEMENT_TYPES[dtype]}}


@cache
def _model_type() -> Any:
    """Load ONNX's schema alone. Importing the package takes longer than building a network."""
    schema = distribution("onnx").locate_file("onnx/onnx_ml_pb2.py")
    return runpy.run_path(str(schema))["ModelProto"]
