"""A functional ATen graph, compiled: its regions, and what stays in PyTorch."""

import math
import operator
import re
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from opsmith._errors import Error, InputError
from opsmith._library import Library, load
from opsmith._torch.call import Call, region_call
from opsmith._torch.libraries import WORKLOAD_FILE, Libraries
from opsmith._torch.regions import (
    Region,
    Translation,
    Workload,
    describe,
    does_work,
    partition,
    tensor_of,
)
from opsmith._torch.sizes import Varies, as_seen
from opsmith._torch.writer import Value

_REFUSAL = re.compile(rf"{re.escape(WORKLOAD_FILE)}:(\d+):\d+: (.*)")
_RACE_ROUNDS = 3
_RACE_SECONDS = 0.2


def device_of(module: GraphModule) -> torch.device:
    """Where the graph's work is: a graph for a GPU may have scalars on the CPU."""
    tensors = [x for x in map(tensor_of, module.graph.nodes) if isinstance(x, torch.Tensor)]
    return next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))


def refusal(translation: Translation) -> str | None:
    """Why the first operator that stays in PyTorch does so."""
    for node, reason in translation.reasons.items():
        if does_work(node):
            return f"{describe(node)} stays in PyTorch: {reason}"
    return None


def race(calls: Sequence[Call], args: Sequence[Any], device: torch.device) -> list[float]:
    """The least microseconds that each call takes, over interleaved rounds."""
    best = [math.inf] * len(calls)
    end = time.perf_counter() + _RACE_SECONDS
    rounds = 0
    while (rounds := rounds + 1) <= _RACE_ROUNDS or time.perf_counter() < end:
        for index, call in enumerate(calls):
            # The first call after a rival's finds the caches cold, and the rival's threads awake.
            for _ in range(3):
                start = time.perf_counter()
                call(*args)
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                best[index] = min(best[index], 1e6 * (time.perf_counter() - start))
    return best


def _effort(region: Region) -> int:
    """A rough measure, by which regions share a budget."""
    values = map(region.translation.values.get, [*region.inputs, *filter(does_work, region.nodes)])
    return 1 + sum(math.prod(map(as_seen, x.shape)) for x in values if isinstance(x, Value))


def _fixed(shape: Sequence[object]) -> list[int | None]:
    """Each call checks the extents that vary."""
    return [extent if isinstance(extent, int) else None for extent in shape]


def _in_pytorch(region: Region) -> Call:
    """Few regions ever run there, so their code is made at the first call."""

    def call(*args: Any) -> Any:
        return region.eager.forward(*args)

    return call


@dataclass
class Compiled:
    region: Region
    library: Library
    call: Call
    # Set if PyTorch was faster.
    lost: bool = False


class Program:
    """`run` takes the graph's inputs and returns its outputs. It keeps no reference to weights."""

    def __init__(
        self,
        translation: Translation,
        libraries: Libraries,
        frozen: Mapping[Node, torch.Tensor],
        fallback: bool,
    ) -> None:
        """`frozen` has the values of those inputs that are constants.

        Raises Varies if the compiler refuses a region for a range.
        """
        self.translation = translation
        self.libraries = libraries
        module = translation.module
        attributes = module.graph.find_nodes(op="get_attr")
        literals = {node: operator.attrgetter(node.target)(module) for node in attributes}
        constants = {**literals, **frozen}
        for node in translation.slow if fallback and not libraries.tunes else ():
            translation.refuse(node, "PyTorch is faster, as a rule; a budget would time both")
        self.steps: list[Compiled | Node] = [
            step if isinstance(step, Node) else self._load(step[0], step[1], step[2], constants)
            for step in self._compile(constants.keys(), fallback)
        ]
        races = libraries.tunes and fallback
        self.run: Call = self._run_and_race if races else self.link(lambda each: each.call)

    @property
    def regions(self) -> list[Compiled]:
        return [step for step in self.steps if isinstance(step, Compiled)]

    def link(self, choose: Callable[[Compiled], Call]) -> Call:
        """The whole graph as a function, with the chosen call for each region."""
        graph = Graph()
        copies: dict[Node, Node] = {}
        for step in self.steps:
            if isinstance(step, Node):
                copies[step] = graph.node_copy(step, copies.__getitem__)
                continue
            operands = tuple(copies[node] for node in step.region.inputs)
            results = graph.call_function(choose(step), operands)
            for index, node in enumerate(step.region.outputs):
                copies[node] = graph.call_function(operator.getitem, (results, index))
        forward: Call = GraphModule(self.translation.module, graph).forward
        return forward

    def probe(self, region: Region, args: Sequence[Any]) -> Sequence[torch.Tensor]:
        """The outputs of another region of this graph, which is not tuned."""
        workload = region.workload(frozen=())
        path = self.libraries.library_for(workload.text(), share=0)
        results: Sequence[torch.Tensor] = self._load(region, workload, path, {}).call(*args)
        return results

    def _compile(
        self, frozen: Collection[Node], fallback: bool
    ) -> list[Node | tuple[Region, Workload, Path]]:
        """What the compiler refuses is left to PyTorch, and the rest is cut up again."""
        if not fallback and (reason := refusal(self.translation)):
            raise (Varies if self.translation.dimensions else InputError)(reason)
        steps = partition(self.translation)
        total = sum(_effort(step) for step in steps if isinstance(step, Region))
        compiled: list[Node | tuple[Region, Workload, Path]] = []
        for step in steps:
            if isinstance(step, Node):
                compiled.append(step)
                continue
            workload = step.workload(frozen)
            try:
                path = self.libraries.library_for(workload.text(), _effort(step) / total)
            except Error as error:
                self._leave_out(step, workload, error, fallback)
                return self._compile(frozen, fallback)
            compiled.append((step, workload, path))
        return compiled

    def _leave_out(self, region: Region, workload: Workload, error: Error, fallback: bool) -> None:
        """The node that the error points at, or else the region. A bad option is the user's."""
        if workload.dimensions:
            raise Varies(str(error))
        found = _REFUSAL.search(str(error))
        if not found:
            if isinstance(error, InputError) or self.libraries.strict or not fallback:
                raise error
            warnings.warn(f"opsmith leaves a region to PyTorch: {error}", stacklevel=1)
        node = workload.origin_of(int(found[1])) if found else None
        for culprit in [node] if node else region.nodes:
            self.translation.refuse(culprit, found[2] if found else str(error))

    def _load(
        self, region: Region, workload: Workload, path: Path, constants: Mapping[Node, Any]
    ) -> Compiled:
        device = self.translation.device
        weights = {f"w{i}": constants[port.node] for i, port in enumerate(workload.constants)}
        library = load(path, weights, device=device.index or 0)
        ports = [(str(y.value.dtype), _fixed(y.stored_shape)) for y in workload.outputs]
        given = [(f"torch.{y.dtype}", _fixed(y.shape)) for y in library.outputs.values()]
        assert given[: len(ports)] == ports, f"{path} gives {given}, not {ports}"
        guarded = [node for node in region.inputs if node.op == "placeholder"]
        call = region_call(library, workload, device, region.inputs, guarded, _in_pytorch(region))
        return Compiled(region, library, call)

    def _run_and_race(self, *args: Any) -> Any:
        """The first call, which leaves to PyTorch each region that is faster there."""

        def racing(each: Compiled) -> Call:
            def call(*operands: Any) -> Any:
                rivals = each.call, each.region.eager.forward
                ours, theirs = race(rivals, operands, self.translation.device)
                each.lost = theirs < ours
                return rivals[each.lost](*operands)

            return call

        results = self.link(racing)(*args)
        self.run = self.link(lambda each: _in_pytorch(each.region) if each.lost else each.call)
        return results
