"""Models, and the suite's operators as one-node models, through ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from library import Array
from onnx import helper, numpy_helper
from workloads import Workload

ROW_OPERATORS = {
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "layer_norm": "LayerNormalization",
}


def session(model: Path | bytes, threads: int, dims: dict[str, int]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for name, size in dims.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def unfused_session(model: Path) -> Any:
    """Runs a QDQ model in floats. Without VNNI, the integer kernels that it fuses can saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(loaded: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> Callable[[], object]:
    """A call that fills `outputs` in place."""
    binding = loaded.io_binding()
    for bind_one, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind_one(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return lambda: loaded.run_with_iobinding(binding)


def _convolution(
    workload: Workload, values: dict[str, Array]
) -> list[tuple[str, list[str], dict[str, Any]]]:
    window = {
        "strides": workload.per_axis("strides", 1),
        "pads": workload.per_axis("pads", 0) * 2,
        "dilations": workload.per_axis("dilations", 1),
        "group": workload.attributes.get("group", 1),
    }
    others = list(values)[1:]
    if workload.op == "conv_transpose":
        extra = {"output_padding": workload.per_axis("output_padding", 0)}
        return [("ConvTranspose", others, window | extra)]
    values["x1"] = np.ascontiguousarray(workload.oihw())
    steps: list[tuple[str, list[str], dict[str, Any]]] = [("Conv", others, window)]
    if values["x0"].itemsize == 1:
        steps = [("ConvInteger", others[:1], window)]
        if "x2" in values:
            values["x2"] = values["x2"].astype(np.int32).reshape(-1, 1, 1)
            steps.append(("Add", ["x2"], {}))
    return steps


def prepare(workload: Workload, result: Array, threads: int) -> Callable[[], object]:
    """A call that fills `result`."""
    values = {f"x{i}": operand for i, operand in enumerate(workload.operands)}
    # Each step takes the one before it as its first operand.
    if "conv" in workload.op:
        steps = _convolution(workload, values)
    elif workload.op == "matmul":
        steps = [("MatMulInteger" if result.dtype == np.int32 else "MatMul", ["x1"], {})]
    else:
        steps = [(ROW_OPERATORS[workload.op], list(values)[1:], workload.attributes)]
    if workload.relu:
        steps.append(("Relu", [], {}))
    if workload.channels_last:
        # ONNX Runtime folds these into the reorders that its blocked layout needs anyway.
        last = result.ndim - 1
        steps = [
            ("Transpose", [], {"perm": [0, last, *range(1, last)]}),
            *steps,
            ("Transpose", [], {"perm": [0, *range(2, last + 1), 1]}),
        ]
    chain = ["x0", *(f"t{i}" for i in range(len(steps) - 1)), "y"]
    nodes = [
        helper.make_node(op, [chain[i], *others], [chain[i + 1]], **attributes)
        for i, (op, others, attributes) in enumerate(steps)
    ]

    def declare(name: str, array: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )

    inputs = {
        name: values[name]
        for name, constant in zip(values, workload.constant, strict=True)
        if not constant
    }
    weights = [
        numpy_helper.from_array(array, name) for name, array in values.items() if name not in inputs
    ]
    graph = helper.make_graph(
        nodes,
        workload.name,
        [declare(*item) for item in inputs.items()],
        [declare("y", result)],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return bind(session(model.SerializeToString(), threads, {}), inputs, {"y": result})
