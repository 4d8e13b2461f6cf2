"""Generates the Python function that calls a library on PyTorch's tensors.

For a small region this function is most of a call's time, so it has no loops, and checks nothing
that is already known.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Node

from opsmith._abi import pointer_packer
from opsmith._library import Library
from opsmith._torch.regions import Port, Workload

Call = Callable[..., Any]

_GPU_ALIGNMENT = 16


def _restrided(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _allocation(port: Port, device: torch.device) -> str:
    arguments = f"{port.value.shape}, {tuple(port.strides)}"
    if device.type == "cpu":
        return f"empty_on_cpu({arguments}, {port.value.dtype})"
    return f"torch.empty_strided({arguments}, dtype={port.value.dtype}, device=device)"


def _function(
    library: Library,
    device: torch.device,
    head: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    tail: Sequence[str],
    **names: object,
) -> Call:
    """`head`, then a call of the library on the tensors of those names, then `tail`."""
    reads, writes = ("".join(f"{x}.data_ptr(), " for x in each) for each in (inputs, outputs))
    if device.type == "cpu":
        pointers = f"pack_inputs({reads}), pack_outputs({writes})"
        run = [
            f"    if status := run(context.pointer, {pointers}, None):",
            "        raise library._table.failure(status)",
        ]
    else:
        run = [f"    context.gpu.run_in_place(context.run, ({reads}), ({writes}))"]
    scope: dict[str, Any] = names | {
        "__name__": __name__,
        "torch": torch,
        "library": library,
        "device": device,
        "run": library._table.run,
        "take": library._contexts.take,
        "pack_inputs": pointer_packer(len(inputs)),
        "pack_outputs": pointer_packer(len(outputs)),
        "empty_on_cpu": torch._C._dynamo.guards._empty_strided_cpu,
        "restrided": _restrided,
    }
    held = ["context = take()", "try:", *run, "finally: context.lock.release()"]
    exec("\n    ".join([*head, *held, *tail]), scope)
    call: Call = scope.pop("call")
    return call


def region_call(
    library: Library,
    workload: Workload,
    device: torch.device,
    operands: Sequence[Node],
    guarded: Collection[Node],
    eager: Call,
) -> Call:
    """Takes a tensor for each of `operands`, and returns a tuple.

    Those in `guarded` are known to have their traced strides. `eager` raises PyTorch's own error
    for an index that is out of range.
    """
    names = {node: f"x{index}" for index, node in enumerate(operands)}
    head = [f"def call({', '.join(names.values())}):"]
    for port in workload.inputs:
        name, strides = names[port.node], tuple(port.strides)
        tests = [f"{name}.data_ptr() % {_GPU_ALIGNMENT}"] * (device.type == "cuda")
        if port.node not in guarded or port.node.meta["val"].stride() != strides:
            tests.append(f"{name}.stride() != {strides}")
        if tests:
            head.append(f"if {' or '.join(tests)}: {name} = restrided({name}, {strides})")
    outputs = workload.results[: len(workload.outputs)]
    for name, port in zip(outputs, workload.outputs, strict=True):
        head.append(f"{name} = {_allocation(port, device)}")
    tail = [f"return {', '.join(outputs)},"]
    if workload.checked and device.type == "cpu":
        head.append("invalid = empty_on_cpu((), (), torch.int32)")
        tail.insert(0, f"if invalid.item(): return eager({', '.join(names.values())})")
    elif workload.checked:
        # As in PyTorch's own kernels, this fails on the GPU, and the host does not wait.
        head.append("invalid = torch.empty((), dtype=torch.int32, device=device)")
        tail.insert(0, "torch._assert_async(invalid == 0, 'an index or a divisor is invalid')")
    inputs = [names[port.node] for port in workload.inputs]
    return _function(library, device, head, inputs, workload.results, tail, eager=eager)


def library_call(library: Library, workload: Workload, device: torch.device) -> Call:
    """Does what `library` does, and sooner for contiguous tensors on a CPU."""
    if device.type != "cpu" or not library.target.startswith("cpu"):
        return library
    inputs = [f"x{index}" for index in range(len(workload.inputs))]
    tests = [
        f"type({x}) is torch.Tensor and {x}.dtype is {port.value.dtype} and {x}.is_cpu and "
        f"{x}.layout is torch.strided and {x}.shape == {port.value.shape} and "
        f"{x}.is_contiguous() and not ({x}.requires_grad or {x}.is_neg())"
        for x, port in zip(inputs, workload.inputs, strict=True)
    ]
    outputs = workload.results[: len(workload.outputs)]
    head = [
        "def call(*inputs):",
        f"if len(inputs) != {len(inputs)}: return library(*inputs)",
        f"{', '.join(inputs)}, = inputs",
        f"if not ({' and '.join(tests)}): return library(*inputs)",
        *map("{} = {}".format, outputs, (_allocation(y, device) for y in workload.outputs)),
    ]
    return _function(library, device, head, inputs, outputs, [f"return {', '.join(outputs)}"])
