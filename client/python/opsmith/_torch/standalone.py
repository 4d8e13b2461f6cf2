"""Writes a region and its weights as a workload whose library needs nothing at load.

Only a model brings its own weights. So the region becomes an `op` in a rules file, and a model has
one node that calls it, in the domain whose calls rules can see into. The field numbers are
those of onnx.proto.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch.fx import Node

from opsmith._torch.regions import Port, Workload

_ELEMENT_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.bfloat16: 16,
}
_IR_VERSION = 9
_OPSET = 20
_DOMAIN = "opsmith.inline"
_OPERATOR = "traced_module"
_EXTERNAL = 1
_ALIGNMENT = 64


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, *values: int | str | bytes) -> bytes:
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _node(name: str, op: str, inputs: Sequence[str], outputs: Sequence[str], domain: str) -> bytes:
    return (
        _field(1, *inputs)
        + _field(2, *outputs)
        + _field(3, name)
        + _field(4, op)
        + _field(7, domain)
    )


def _input(name: str, dtype: torch.dtype, shape: Sequence[int | str]) -> bytes:
    dims = _field(1, *(_field(1 if isinstance(extent, int) else 2, extent) for extent in shape))
    return _field(1, name) + _field(
        2, _field(1, _field(1, _ELEMENT_TYPES[dtype]) + _field(2, dims))
    )


def _initializers(tensors: Mapping[str, torch.Tensor], path: Path) -> list[bytes]:
    """Their data goes to `path`."""
    initializers = []
    with path.open("wb") as file:
        for name, tensor in tensors.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": path.name, "offset": file.tell(), "length": tensor.nbytes}
            file.write(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            entries = (_field(1, key) + _field(2, str(value)) for key, value in place.items())
            type_and_shape = _field(1, *tensor.shape) + _field(2, _ELEMENT_TYPES[tensor.dtype])
            location = _field(13, *entries) + _field(14, _EXTERNAL)
            initializers.append(type_and_shape + _field(8, name) + location)
    return initializers


def _output_names(workload: Workload, taken: Sequence[str]) -> list[str]:
    names = list(taken)
    for port in workload.outputs:
        choices = (port.node.name + f"_{n}" * bool(n) for n in itertools.count())
        names.append(next(name for name in choices if name not in names))
    return names[len(taken) :]


def _parameter(name: str, port: Port) -> str:
    """It binds the dimensions that are its extents."""
    extents = ["_" if isinstance(extent, int) else str(extent) for extent in port.value.shape]
    return f"{name}: [{', '.join(extents)}]"


def write_model(
    workload: Workload,
    weights: Mapping[Node, torch.Tensor],
    input_names: Sequence[str],
    dimension_names: Mapping[str, str],
    path: Path,
) -> str:
    """Returns the rules that the model needs. Its library fails where PyTorch would raise."""
    parameters = ", ".join(itertools.starmap(_parameter, workload.operands().items()))
    body = "\n".join([*workload.body, f"return {', '.join(workload.results)}"])
    # No parameter of a Python function has a dot.
    tensors = {f"weight.{i}": weights[port.node] for i, port in enumerate(workload.constants)}
    operands, outputs = [*input_names, *tensors], _output_names(workload, input_names)
    results = ["check.result", *outputs[1:], "check.index"] if workload.checked else outputs
    nodes = [_node(path.stem, _OPERATOR, operands, results, _DOMAIN)]
    if workload.checked:
        # Of all that a library can compute, only a Gather makes the call fail.
        tensors["check.true"] = torch.ones(1, dtype=torch.bool)
        name = "check of indices and divisors"
        nodes += [
            _node(name, "Gather", ["check.true", "check.index"], ["check.valid"], ""),
            _node("", "Where", ["check.valid", "check.result", "check.result"], outputs[:1], ""),
        ]
    inputs = [
        _input(name, port.value.dtype, [dimension_names.get(str(n), n) for n in port.value.shape])
        for name, port in zip(input_names, workload.inputs, strict=True)
    ]
    graph = (
        _field(1, *nodes)
        + _field(2, path.stem)
        + _field(5, *_initializers(tensors, path.with_suffix(".data")))
        + _field(11, *inputs)
        + _field(12, *(_field(1, name) for name in outputs))
    )
    opsets = _field(2, _OPSET), _field(1, _DOMAIN) + _field(2, 1)
    path.write_bytes(_field(1, _IR_VERSION) + _field(7, graph) + _field(8, *opsets))
    return f"op {_OPERATOR}({parameters}) {{\n{body}\n}}\n"
