"""Cuts a functional ATen graph into regions, each of which is one workload."""

import functools
import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from opsmith._torch.sizes import SYMBOLIC, Dimension, Dimensions, Varies, as_seen
from opsmith._torch.writer import (
    TYPES,
    Unsupported,
    Value,
    Writer,
    depends_on_data,
    inverse,
    need,
    transposed,
)

_NAME = re.compile(r"\bv\d+\b")
_DIMENSION = re.compile(r"\bd\d+\b")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_BY_STRIDES = ("as_strided", "as_strided_copy", "as_strided_scatter")


def tensor_of(node: Node) -> Any:
    """A fake tensor with the type and strides of the node's result, or a list of them."""
    return node.meta.get("val")


def source_line(node: Node) -> str:
    """The innermost line of the user's code as FILE:LINE, or else the submodule's name."""
    frames = _FRAME.findall(node.stack_trace or "")
    own = [":".join(frame) for frame in frames if not frame[0].startswith(torch.__path__[0])]
    modules = node.meta.get("nn_module_stack", {}).values()
    names = [re.sub(r"^L\['\w+'\]\.?", "", path) for path, _ in modules]
    return str((own or names or [""])[-1])


def describe(node: Node) -> str:
    if node.target is operator.getitem:
        return describe(node.all_input_nodes[0])
    line = source_line(node)
    return f"{node.target} at {line}" if line else str(node.target)


def _name_of(node: Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def reads_strides(module: GraphModule) -> bool:
    return any(_name_of(node) in _BY_STRIDES for node in module.graph.nodes)


def _is_number(node: Node) -> bool:
    reads_data = torch.Tag.data_dependent_output in getattr(node.target, "tags", ())
    is_result = reads_data or node.target is operator.getitem
    return isinstance(tensor_of(node), (int, float, *SYMBOLIC)) and not is_result


def is_view(node: Node) -> bool:
    """Arithmetic on sizes counts, since it also costs nothing to repeat."""
    if _is_number(node):
        return True
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or _name_of(node) == "_unsafe_view"


def _holds_a_number(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64 and value.dim() == 0


def _wraps_a_size(node: Node) -> bool:
    """For arithmetic in f64, which stays in PyTorch and can then come before every region."""
    return _name_of(node) == "scalar_tensor" and all(
        _holds_a_number(tensor_of(user)) for user in node.users
    )


def does_work(node: Node) -> bool:
    """False for views, empty tensors, and Python's numbers, which Dynamo may hold in tensors."""
    if node.op != "call_function" or node.target is operator.getitem or is_view(node):
        return False
    result = tensor_of(node)
    if isinstance(result, torch.Tensor) and isinstance(result.numel(), int) and not result.numel():
        return False
    operands = [x for x in map(tensor_of, node.all_input_nodes) if isinstance(x, torch.Tensor)]
    if _wraps_a_size(node) or (_holds_a_number(result) and not any(x.dim() for x in operands)):
        return False
    if all(map(_holds_a_number, operands)):
        return not operands and isinstance(result, torch.Tensor | tuple | list)
    return True


def _memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """A tensor's axes from the outermost, or None if it has gaps or overlaps."""

    def is_dense(order: Sequence[int]) -> bool:
        dense = zip(order, _dense_strides([shape[axis] for axis in order]), strict=True)
        return all(shape[axis] == 1 or strides[axis] == stride for axis, stride in dense)

    order = list(range(len(shape)))
    if not is_dense(order):
        order.sort(key=lambda axis: -as_seen(strides[axis]))
    return order if is_dense(order) else None


def _dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass
class Port:
    """A tensor that a library takes or gives. It has the axes in `order`, and no gaps."""

    node: Node
    value: Value
    order: list[int]
    strides: tuple[int, ...]
    has_traced_strides: bool

    @property
    def stored_shape(self) -> list[int]:
        return [self.value.shape[axis] for axis in self.order]


class Translation:
    """The statements for each node of a graph, or the reason why it has none."""

    def __init__(
        self, module: GraphModule, device: torch.device, dimensions: Dimensions | None = None
    ) -> None:
        """Raises Varies if no statements serve the whole range of `dimensions`."""
        self.module = module
        self.device = device
        self.dimensions = dimensions or Dimensions({})
        self.values: dict[Node, Any] = {}
        self.statements: dict[Node, list[str]] = {}
        self.checks: dict[Node, list[str]] = {}
        self.reasons: dict[Node, str] = {}
        self.slow: list[Node] = []
        nodes = module.graph.nodes
        self._strides_matter = reads_strides(module)
        if self._strides_matter and dimensions:
            raise Varies("the graph reads strides")
        # Nothing may be reordered around an operator that writes in place.
        self._mutates = any(
            isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
            for node in nodes
        )
        writer = Writer(device, self.dimensions)
        for node in nodes:
            if node.op == "call_function":
                try:
                    self._translate(writer, node)
                    continue
                except Unsupported as reason:
                    self.reasons[node] = str(reason)
            if isinstance(tensor_of(node), torch.Tensor):
                self.values[node] = writer.declare(tensor_of(node))
            elif node.op == "placeholder" and _is_number(node):
                self.values[node] = tensor_of(node)

    def port(self, node: Node, row_major: bool) -> Port:
        value, traced = self.values[node], self._strides_of(node)
        order = None if row_major else _memory_order(value.shape, traced)
        if order is not None:
            return Port(node, value, order, traced, True)
        dense = _dense_strides(value.shape)
        return Port(node, value, list(range(value.rank)), dense, dense == traced)

    def refuse(self, node: Node, reason: str) -> None:
        """Leaves a translated node to PyTorch."""
        for each in node, *(user for user in node.users if user.target is operator.getitem):
            self.statements.pop(each, None)
            self.reasons[each] = reason

    def _strides_of(self, node: Node) -> tuple[int, ...]:
        return tuple(map(self.dimensions.size, tensor_of(node).stride()))

    def _operand(self, writer: Writer, node: Node) -> Any:
        need(node in self.values, "a number depends on the data")
        value = self.values[node]
        return writer.number(value) if isinstance(value, SYMBOLIC) else value

    def _translate(self, writer: Writer, node: Node) -> None:
        writer.statements, writer.checks, writer.is_slow = [], [], False
        need(not self._mutates, "the graph changes a tensor in place")
        need(not _wraps_a_size(node), "opsmith has no torch.float64")
        if _is_number(node):
            value = tensor_of(node)
            is_known = all(operand in self.values for operand in node.all_input_nodes)
            need(is_known and not depends_on_data(value), "a number depends on the data")
        elif node.target is operator.getitem:
            source, index = node.all_input_nodes[0], node.args[1]
            need(source in self.statements, self.reasons.get(source, "it unpacks a list"))
            value = self.values[source][index]
        else:
            args, kwargs = map_arg((node.args, node.kwargs), lambda x: self._operand(writer, x))
            used: Any = [user.args[-1] for user in node.users if user.target is operator.getitem]
            value = writer.write(node.target, args, kwargs, tensor_of(node), used)
        if self._strides_matter and isinstance(value, Value) and not is_view(node):
            tensor = tensor_of(node)
            is_whole = tensor.untyped_storage().nbytes() == tensor.nbytes
            is_dense = _memory_order(tensor.shape, tensor.stride()) is not None
            need(is_whole and is_dense, "its strides are read")
        if writer.is_slow:
            self.slow.append(node)
        self.values[node] = value
        self.statements[node], self.checks[node] = writer.statements, writer.checks


@dataclass
class Workload:
    """A region in the language. Its names depend on nothing outside, so equal regions are equal."""

    inputs: list[Port]
    constants: list[Port]
    outputs: list[Port]
    # Whether it has a last output, `invalid`, which is not 0 where PyTorch would raise an error.
    checked: bool
    body: list[str] = field(default_factory=list)
    # The node that each line of `body` is for.
    origins: list[Node | None] = field(default_factory=list)
    dimensions: list[Dimension] = field(default_factory=list)

    @property
    def rulers(self) -> list[Dimension]:
        """A library takes its extents from its inputs. Each of these needs one that is not read."""
        given = {str(extent) for port in self.inputs for extent in port.value.shape}
        return [each for each in self.dimensions if each.name not in given]

    @property
    def results(self) -> list[str]:
        return [f"y{index}" for index in range(len(self.outputs))] + ["invalid"] * self.checked

    def operands(self) -> dict[str, Port]:
        inputs = {f"x{index}": port for index, port in enumerate(self.inputs)}
        return inputs | {f"w{index}": port for index, port in enumerate(self.constants)}

    def text(self) -> str:
        """The declarations share the first line."""
        declarations = [
            *(f"dim {each.name} = {each.least}..{each.most}" for each in self.dimensions),
            *(
                f"{'input' if name[0] == 'x' else 'const'} {name} = "
                f"{TYPES[port.value.dtype]}{port.stored_shape}"
                for name, port in self.operands().items()
            ),
            *(f"input ruler_{each.name} = bool[{each.name}]" for each in self.rulers),
        ]
        last = f"output {', '.join(self.results)}\n"
        return "\n".join(["; ".join(declarations), *self.body, last])

    def origin_of(self, line: int) -> Node | None:
        return self.origins[line - 2] if 0 <= line - 2 < len(self.origins) else None


def _live(lines: Sequence[tuple[str, Node | None]]) -> list[tuple[str, Node | None]]:
    """Without the statements that no result needs."""
    needed: set[str] = set()
    kept = []
    for text, origin in reversed(lines):
        defined = _NAME.findall(text.partition(" = ")[0])
        if not defined or needed.intersection(defined):
            needed.update(_NAME.findall(text))
            kept.append((text, origin))
    return kept[::-1]


@dataclass
class Region:
    translation: Translation
    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]

    def workload(self, frozen: Collection[Node], row_major: bool = False) -> Workload:
        """Its ports have PyTorch's strides unless `row_major`, or unless those leave gaps."""
        values, statements = self.translation.values, self.translation.statements
        # An empty tensor can be an operand, which the statements then leave out.
        usable = [x for x in self.inputs if isinstance(values[x], Value) and not values[x].fault]
        port_of = self.translation.port
        checks = [name for node in self.nodes for name in self.translation.checks[node]]
        workload = Workload(
            inputs=[port_of(node, row_major) for node in usable if node not in frozen],
            constants=[port_of(node, True) for node in usable if node in frozen],
            outputs=[port_of(node, row_major) for node in self.outputs],
            checked=bool(checks),
        )
        lines: list[tuple[str, Node | None]] = []
        for name, port in workload.operands().items():
            lines.append((f"{port.value} = {transposed(name, inverse(port.order))}", None))
        lines += [(text, node) for node in self.nodes for text in statements[node]]
        for name, port in zip(workload.results, workload.outputs, strict=False):
            lines.append((f"{name} = identity({transposed(port.value, port.order)})", None))
        if checks:
            flags = ", ".join(f"reshape({name}, shape=[1])" for name in checks)
            worst = f"reduce_max(concat({flags}, axis=0), keepdims=0)" if checks[1:] else checks[0]
            lines.append((f"invalid = identity({worst})", None))
        names: dict[str, str] = {}
        for text, origin in _live(lines):
            workload.body.append(
                _NAME.sub(lambda v: names.setdefault(v[0], f"v{len(names)}"), text)
            )
            workload.origins.append(origin)
        named = set(_DIMENSION.findall(workload.text()))
        workload.dimensions = [each for each in self.translation.dimensions if each.name in named]
        return workload

    @functools.cached_property
    def eager(self) -> GraphModule:
        """The same in PyTorch. It returns a tuple."""
        graph = Graph()
        copies = {node: graph.placeholder(f"operand_{i}") for i, node in enumerate(self.inputs)}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self.outputs))
        return GraphModule(self.translation.module, graph)


def _with_views(nodes: Iterable[Node], views: Collection[Node]) -> set[Node]:
    """And the views that they read, directly or through other views."""
    found, pending = set(nodes), list(nodes)
    while pending:
        for operand in pending.pop().all_input_nodes:
            if operand in views and operand not in found:
                found.add(operand)
                pending.append(operand)
    return found


def _operands(nodes: Sequence[Node]) -> list[Node]:
    inside = set(nodes)
    read = (operand for node in nodes for operand in node.all_input_nodes)
    return list(dict.fromkeys(operand for operand in read if operand not in inside))


def partition(translation: Translation) -> list[Region | Node]:
    """The regions and PyTorch's nodes, in an order in which they can run.

    Each node joins the earliest region that it can. PyTorch's nodes keep their own order. A view is
    repeated on each side that reads it, so it costs no copy and aliases what it would in PyTorch.
    """
    nodes = list(translation.module.graph.nodes)
    translated: Mapping[Node, object] = translation.statements
    views = {node for node in translated if is_view(node)}
    # The last region that a node needs or is in, and the first that can read it.
    needs: dict[Node, int] = {}
    ready: dict[Node, int] = {}
    latest = -1
    for node in nodes:
        needs[node] = max((needs[operand] for operand in node.all_input_nodes), default=-1)
        ready[node] = max((ready[operand] for operand in node.all_input_nodes), default=0)
        if node in translated and node not in views:
            needs[node] = ready[node]
        elif node not in translated and node.op == "call_function":
            needs[node] = latest = max(latest, needs[node])
            ready[node] = latest + 1
    needs[nodes[-1]] = count = max(needs.values()) + 1

    outside = _with_views([node for node in nodes if node not in translated], views)
    groups = []
    for level in range(count):
        own = [node for node in translated if node not in views and needs[node] == level]
        members = _with_views(own, views)
        groups.append([node for node in nodes if node in members])
    shared = {operand for group in [*groups, list(outside)] for operand in _operands(group)}

    steps: list[Region | Node] = []
    for level, group in enumerate([[], *groups, []], start=-1):
        if outputs := [node for node in group if node in shared and node not in views]:
            inputs = dict.fromkeys([*_operands(group), *(x.source for x in translation.dimensions)])
            steps.append(Region(translation, group, list(inputs), outputs))
        steps += [node for node in nodes if node in outside and needs[node] == level]
    return steps
