"""Keeps functional ATen graphs on disk, since tracing one is most of the back end's start.

It keeps only those of static shapes whose every operator is PyTorch's own, and so means the same
in the next process.
"""

import contextlib
import functools
import hashlib
import io
import operator
import os
import pickle
import tempfile
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from opsmith._torch.libraries import digest
from opsmith._torch.regions import reads_strides
from opsmith._torch.sizes import is_symbolic

_PYTHON_MODULES = ("torch.functional", "torch.nn.functional")
_NATIVE_MODULES = ("torch", "_operator", "builtins", "math")


def _is_pytorchs(node: Node) -> bool:
    target: Any = node.target
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith(("aten.", "prims."))
    if isinstance(target, types.BuiltinFunctionType):
        return (target.__module__ or "").partition(".")[0] in _NATIVE_MODULES
    return (
        isinstance(target, types.FunctionType)
        and target.__module__ in _PYTHON_MODULES
        and target.__code__.co_filename.startswith(torch.__path__[0] + os.sep)
    )


def _is_plain(value: object) -> bool:
    if is_symbolic(value):
        return False
    return not isinstance(value, torch.Tensor) or (
        type(value) in (FakeTensor, torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_neg() or value.is_conj() or value.is_quantized)
    )


def _form(x: torch.Tensor) -> tuple[Any, ...]:
    return tuple(x.shape), x.stride(), x.dtype, x.device


def place_of(module: GraphModule, inputs: Sequence[Any], cache: Path | None) -> Path | None:
    """Where the trace of Dynamo's graph belongs, if it can be kept."""
    modes = torch._C._len_torch_function_stack() or torch._C._is_any_autocast_enabled()
    if not cache or modes or not all(map(_is_plain, inputs)):
        return None
    facts: list[object] = [torch.is_grad_enabled(), torch.is_inference_mode_enabled()]
    facts += [(x.requires_grad, x.storage_offset()) for x in inputs if torch.is_tensor(x)]
    for node in module.graph.nodes:
        results = tree_leaves(node.meta.get("example_value"))
        if not (_is_pytorchs(node) and all(map(_is_plain, results))):
            return None
        is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        forms = [_form(x) for x in results if torch.is_tensor(x)]
        facts.append((node.stack_trace, is_static, forms))
    versions = torch.__version__, torch.version.git_version, Path(__file__).read_text()
    return cache / "traces" / digest(versions, module.code, facts)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[str, Any] | None:
        if isinstance(value, Node):
            return "node", value.name
        if isinstance(value, torch._ops.OpOverload):
            return "operator", str(value)
        return ("tensor", _form(value)) if isinstance(value, FakeTensor) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._mode = FakeTensorMode()
        self._fake = functools.cache(self._new_fake)

    def _new_fake(self, shape: Any, strides: Any, dtype: Any, device: Any) -> FakeTensor:
        meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        return FakeTensor(self._mode, meta, device)

    def persistent_load(self, reference: tuple[str, Any]) -> Any:
        kind, value = reference
        if kind == "operator":
            return operator.attrgetter(value)(torch.ops)
        return self._fake(*value) if kind == "tensor" else _Name(value)


class _Name(str):
    """Of a node that is not yet made."""


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def keep(path: Path, functional: GraphModule, static_inputs: Sequence[int]) -> None:
    nodes = list(functional.graph.nodes)
    literals = {x.target: getattr(functional, x.target) for x in nodes if x.op == "get_attr"}
    values = tree_leaves([node.meta.get("val") for node in nodes])
    if (
        not all(node.op == "get_attr" or _is_pytorchs(node) for node in nodes)
        or not all(type(x) is torch.Tensor for x in literals.values())
        or not all(map(_is_plain, values))
        or reads_strides(functional)
    ):
        return
    rows = []
    for node in nodes:
        meta = {name: node.meta[name] for name in ("val", "stack_trace") if name in node.meta}
        modules = node.meta.get("nn_module_stack", {})
        meta["nn_module_stack"] = {key: (name, None) for key, (name, _) in modules.items()}
        rows.append((node.op, node.target, node.args, node.kwargs, node.name, meta))
    data = io.BytesIO()
    with unset_fake_temporarily():
        _Pickler(data).dump((rows, literals, list(static_inputs)))
    # A full disk only costs the next start its time.
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft = Path(drafts, path.name)
            draft.write_bytes(_checksum(data.getvalue()) + b"\n" + data.getvalue())
            draft.replace(path)


def recall(path: Path) -> tuple[GraphModule, list[int]] | None:
    """What `keep` was given, unless the file is missing or damaged."""
    try:
        checksum, _, data = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(data):
        return None
    # This runs inside Dynamo, and the literals must be real tensors.
    with unset_fake_temporarily():
        rows, literals, static_inputs = _Unpickler(data).load()
    graph = Graph()
    nodes: dict[str, Node] = {}
    for op, target, args, kwargs, name, meta in rows:
        args, kwargs = map_aggregate((args, kwargs), lambda x: nodes[x] if type(x) is _Name else x)
        nodes[name] = graph.create_node(op, target, args, kwargs, name)
        nodes[name].meta = meta
    return GraphModule(literals, graph), static_inputs
