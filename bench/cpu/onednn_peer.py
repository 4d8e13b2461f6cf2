"""The suite's operators through oneDNN 3's C interface, with constant weights reordered ahead."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from library import Array, aligned
from workloads import Workload

# From dnnl_types.h.
TYPES = {"bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
SRC, DST, WEIGHTS, BIAS, SCALE, SHIFT = 1, 17, 33, 41, 51, 52
LAYOUT_QUERIES = {SRC: 129, WEIGHTS: 131, DST: 133}
CPU_ENGINE = IN_ORDER = ANY_LAYOUT = DIRECT = 1
INFERENCE, RELU, SCALE_AND_SHIFT, DIRECT_DECONVOLUTION = 96, 0x20, 6, 0xA
SOFTMAXES = {"softmax": 0x30000, "log_softmax": 0x30001}

Call = Callable[[], object]

UNIMPLEMENTED = 3


class Argument(ctypes.Structure):
    _fields_ = (("slot", c_int), ("memory", c_void_p))


def _dims(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * 12)(*values)


class OneDnn:
    def __init__(self, prefix: Path) -> None:
        self.dnnl = ctypes.CDLL(str(prefix / "lib/libdnnl.so.3"))
        self.dnnl.dnnl_primitive_desc_query_md.restype = c_void_p
        self.dnnl.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        self.dnnl.dnnl_version.restype = ctypes.POINTER(c_int)
        self.version = ".".join(map(str, self.dnnl.dnnl_version()[:3]))
        self.engine = self._make("engine_create", CPU_ENGINE, ctypes.c_size_t(0))
        self.stream = self._make("stream_create", self.engine, IN_ORDER)
        self.buffers: list[Array] = []

    def _make(self, function: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        if status := self.dnnl["dnnl_" + function](byref(handle), *arguments):
            raise (NotImplementedError if status == UNIMPLEMENTED else RuntimeError)(
                f"dnnl_{function} returned {status}"
            )
        return handle

    def _describe(self, array: Array, any_layout: bool = False) -> c_void_p:
        head = (array.ndim, _dims(array.shape), TYPES[array.dtype.name])
        if any_layout:
            return self._make("memory_desc_create_with_tag", *head, ANY_LAYOUT)
        strides = _dims([stride // array.itemsize for stride in array.strides])
        return self._make("memory_desc_create_with_strides", *head, strides)

    def _memory(self, layout: c_void_p, array: Array) -> c_void_p:
        self.buffers.append(array)
        return self._make("memory_create", layout, self.engine, c_void_p(array.ctypes.data))

    def _call(self, descriptor: c_void_p, memories: dict[int, c_void_p]) -> Call:
        table = (Argument * len(memories))(*(Argument(*entry) for entry in memories.items()))
        arguments = (self._make("primitive_create", descriptor), self.stream, len(memories), table)
        execute = self.dnnl.dnnl_primitive_execute
        return lambda: execute(*arguments)

    def _bind(
        self, descriptor: c_void_p, arrays: dict[int, Array], free: list[int], constant: bool
    ) -> Call:
        """Reorders the `free` slots to and from the layouts that the primitive chose."""
        memories = {
            slot: self._memory(self._describe(array), array) for slot, array in arrays.items()
        }
        reorders = {}
        for slot in free:
            chosen = c_void_p(
                self.dnnl.dnnl_primitive_desc_query_md(descriptor, LAYOUT_QUERIES[slot], 0)
            )
            space = aligned(np.zeros(self.dnnl.dnnl_memory_desc_get_size(chosen), np.uint8))
            sides = [
                (self._describe(arrays[slot]), memories[slot]),
                (chosen, self._memory(chosen, space)),
            ]
            memories[slot] = sides[1][1]
            source, target = reversed(sides) if slot == DST else sides
            reorder = self._make(
                "reorder_primitive_desc_create",
                source[0],
                self.engine,
                target[0],
                self.engine,
                None,
            )
            reorders[slot] = self._call(reorder, {SRC: source[1], DST: target[1]})
        if constant:
            reorders.pop(WEIGHTS)()
        after = [reorders.pop(DST)] if DST in reorders else []
        steps = [*reorders.values(), self._call(descriptor, memories), *after]
        return steps[0] if len(steps) == 1 else lambda: [step() for step in steps]

    def _attributes(self, workload: Workload) -> c_void_p:
        attributes = self._make("primitive_attr_create")
        if workload.relu:
            post_ops = self._make("post_ops_create")
            self.dnnl.dnnl_post_ops_append_eltwise(post_ops, RELU, c_float(0), c_float(0))
            self.dnnl.dnnl_primitive_attr_set_post_ops(attributes, post_ops)
        return attributes

    def _convolution(self, workload: Workload, result: Array) -> Call:
        weights = np.ascontiguousarray(workload.oihw())
        if (groups := workload.attributes.get("group", 1)) > 1:
            weights = weights.reshape(groups, -1, *weights.shape[1:])
        arrays = {
            SRC: workload.nchw(workload.operands[0]),
            WEIGHTS: weights,
            DST: workload.nchw(result),
        }
        if len(workload.operands) > 2:
            arrays[BIAS] = workload.operands[2]
        # Plain NCHW has only slow kernels, so oneDNN picks a layout and pays for the reorders.
        free = [WEIGHTS] if workload.channels_last else [SRC, WEIGHTS, DST]
        layouts = [
            self._describe(arrays[slot], slot in free) if slot in arrays else None
            for slot in (SRC, WEIGHTS, BIAS, DST)
        ]
        gaps = [dilation - 1 for dilation in workload.per_axis("dilations", 1)]
        pads = workload.per_axis("pads", 0)
        ends = [pad - workload.attributes.get("output_padding", 0) for pad in pads]
        window = map(_dims, (workload.per_axis("strides", 1), gaps, pads, ends))
        transposed = workload.op == "conv_transpose"
        descriptor = self._make(
            f"{'de' * transposed}convolution_forward_primitive_desc_create",
            self.engine,
            INFERENCE,
            DIRECT_DECONVOLUTION if transposed else DIRECT,
            *layouts,
            *window,
            self._attributes(workload),
        )
        return self._bind(descriptor, arrays, free, workload.constant[1])

    def _matmul(self, workload: Workload, result: Array) -> Call:
        x, w = workload.operands
        constant = workload.constant[1]
        layouts = (self._describe(x), self._describe(w, constant), None, self._describe(result))
        descriptor = self._make(
            "matmul_primitive_desc_create", self.engine, *layouts, self._attributes(workload)
        )
        return self._bind(
            descriptor, {SRC: x, WEIGHTS: w, DST: result}, [WEIGHTS] * constant, constant
        )

    def _rows(self, workload: Workload, result: Array) -> Call:
        arrays = dict(zip((SRC, SCALE, SHIFT), workload.operands, strict=False)) | {DST: result}
        layout = self._describe(result)
        if workload.op == "layer_norm":
            descriptor = self._make(
                "layer_normalization_forward_primitive_desc_create",
                self.engine,
                INFERENCE,
                layout,
                layout,
                None,
                c_float(1e-5),
                SCALE_AND_SHIFT,
                None,
            )
        else:
            descriptor = self._make(
                "softmax_forward_primitive_desc_create",
                self.engine,
                INFERENCE,
                SOFTMAXES[workload.op],
                layout,
                layout,
                workload.attributes["axis"],
                None,
            )
        return self._bind(descriptor, arrays, [], False)

    def prepare(self, workload: Workload, result: Array) -> Call:
        """A call that fills `result`."""
        if "conv" in workload.op:
            return self._convolution(workload, result)
        return (self._matmul if workload.op == "matmul" else self._rows)(workload, result)
