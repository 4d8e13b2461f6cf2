"""The work of `tune_module`."""

import dataclasses
import operator
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from opsmith import _commands
from opsmith._errors import Error, InputError
from opsmith._library import Library, load
from opsmith._options import CompileOptions, FilePath, TuneOptions, select
from opsmith._records import Job
from opsmith._torch.axes import named_axes
from opsmith._torch.backend import with_device
from opsmith._torch.call import Call, library_call
from opsmith._torch.example import Example
from opsmith._torch.explain import blame
from opsmith._torch.libraries import Libraries, conditions_of, rules_text
from opsmith._torch.program import Program, refusal
from opsmith._torch.regions import Region, Translation, describe
from opsmith._torch.sizes import Dimensions, Varies, declared_dimensions
from opsmith._torch.standalone import write_model


class _Refused(InputError):
    """The compiler refused a statement, which may yet stay in PyTorch."""


def _fit(
    inputs: Sequence[Any],
    types: Sequence[tuple[torch.dtype, Sequence[int | str]]],
    device: torch.device,
    ranges: Mapping[str, Sequence[int]],
) -> bool:
    """An extent that is a name must be in its range, and the same everywhere."""
    extents: dict[str, int] = {}
    for x, (dtype, shape) in zip(inputs, types, strict=False):
        if not torch.is_tensor(x) or (x.dtype, x.dim(), x.device) != (dtype, len(shape), device):
            return False
        for given, wanted in zip(x.shape, shape, strict=True):
            if given != (extents.setdefault(wanted, given) if isinstance(wanted, str) else wanted):
                return False
    inside = (ranges[name][0] <= extent <= ranges[name][1] for name, extent in extents.items())
    return len(inputs) == len(types) and all(inside)


class Tuning:
    """`call` takes the module's inputs and returns its output, or a tuple of several."""

    call: Call
    library: Library
    job: Job

    def __init__(
        self, example: Example, output: FilePath | None, options: Mapping[str, Any]
    ) -> None:
        self._example = example
        self._axes = named_axes(example, options)
        self._ranges = {name: options["dims"][name] for name in self._axes.values()}
        self._options = with_device(options, example.device)
        self._options.update(dims=None, shapes=None)
        try:
            self._tune(output)
        except Varies as reason:
            raise InputError(f"{example.name} cannot take a range of sizes: {reason}") from None

    def examples(self) -> list[Example]:
        """PyTorch traces an extent of 1 like any other, though a module may tell them apart."""
        ones = [place for place, name in self._axes.items() if self._ranges[name][0] == 1]
        return [self._example, *([self._example.shortened(ones)] if ones else [])]

    def _tune(self, output: FilePath | None) -> None:
        example = self._example
        dims = {
            name: torch.export.Dim(f"dim{index}", min=least, max=most)
            for index, (name, (least, most)) in enumerate(self._ranges.items())
        }
        module, self._weights = example.export({at: dims[x] for at, x in self._axes.items()})
        for node in module.graph.find_nodes(op="get_attr"):
            self._weights[node] = operator.attrgetter(node.target)(module)
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._translation = translation = Translation(module, example.device, self._dimensions())
        obstacles = [
            *(
                f"{describe(node)} stays in PyTorch: {why}"
                for node, why in translation.reasons.items()
            ),
            *(translation.values[x].fault for x in self._inputs if x not in self._weights),
        ]
        obstacle = next(filter(None, obstacles), None)
        if obstacle and output:
            raise InputError(f"{example.name} cannot be one library: {obstacle}")
        if obstacle:
            self._tune_regions()
            return
        try:
            self._tune_whole(output)
        except _Refused as error:
            if output:
                raise InputError(f"{example.name} cannot be one library: {error}") from None
            self._tune_regions()

    def _dimensions(self) -> Dimensions:
        given = [node for node in self._inputs if node not in self._weights]
        traced = declared_dimensions(dict(zip(given, self._example.inputs, strict=True)))
        self._dimension_names = {}
        for symbol, each in traced.items():
            name = self._axes[given.index(each.source), each.axis or 0]
            least, most = self._ranges[name]
            traced[symbol] = dataclasses.replace(each, least=least, most=most)
            self._dimension_names[each.name] = name
        return Dimensions(traced)

    def blame(self, example: Example, tolerance: float) -> str:
        options = select(self._options, CompileOptions) | {"typical": None}
        libraries = Libraries(options, self._example.device, strict=False)
        program = Program(self._translation, libraries, {}, fallback=True)
        weights = [self._weights[node] for node in self._inputs if node in self._weights]
        return blame(program, [*weights, *example.copies()], tolerance)

    def _tune_whole(self, output: FilePath | None) -> None:
        translation, device = self._translation, self._example.device
        graph = translation.module.graph
        operands = [*self._inputs, *graph.find_nodes(op="get_attr")]
        results: Any = graph.output_node().args[0]
        region = Region(translation, list(translation.statements), operands, list(results))
        workload = region.workload(self._weights, row_major=True)
        options = select(self._options | {"dims": self._ranges}, TuneOptions)
        # The user's rules come first, so that messages have their name and their lines.
        given_name, given = options.get("rules") or "module.op", rules_text(options) or ""
        with tempfile.TemporaryDirectory() as folder:
            model, rules = Path(folder, f"{self._example.name}.onnx"), Path(folder, "rules")
            names = self._example.input_names, self._dimension_names
            rules.write_text(f"{given}\n{write_model(workload, self._weights, *names, model)}")
            options["rules"] = rules
            path = output or Path(folder, "module.so")
            try:
                self.job = _commands.tune(model, progress=self._options["progress"], **options)
                lookup = select(options, CompileOptions) | conditions_of(self.job)
                _commands.compile(model, path, progress=False, **lookup)
            except Error as error:
                line = re.search(rf"{re.escape(str(rules))}:(\d+)", str(error))
                is_ours = line and int(line[1]) > given.count("\n") + 1
                text = str(error).replace(str(model), model.stem)
                text = text.replace(str(rules), "its translation" if is_ours else str(given_name))
                raise (_Refused if is_ours else type(error))(text) from None
            ordinal = device.index if device.type == "cuda" else options.get("gpu") or 0
            self.library = load(path, device=ordinal)
        self.call = library_call(self.library, workload, device)

    def _tune_regions(self) -> None:
        example, translation = self._example, self._translation
        if not self._options["target"].startswith(example.device.type):
            raise InputError(f"a part of {example.name} stays in PyTorch, on {example.device}")
        copies: dict[Node, torch.Tensor] = {
            node: self._weights[node].clone() for node in self._inputs if node in self._weights
        }
        libraries = Libraries(self._options | {"typical": None}, example.device, strict=True)
        program = Program(translation, libraries, copies, fallback=True)
        if not program.regions:
            raise InputError(f"{example.name} has nothing to tune: {refusal(translation)}")
        # If the compiler refused an operator, earlier jobs were for another partition.
        tuned = zip(program.regions, libraries.jobs[-len(program.regions) :], strict=True)
        largest, self.job = max(tuned, key=lambda pair: len(pair[0].region.nodes))
        self.library = largest.library
        weights, device = list(copies.values()), example.device
        types = [
            (x.dtype, [self._axes.get((position, axis), n) for axis, n in enumerate(x.shape)])
            for position, x in enumerate(example.inputs)
        ]
        ranges = self._ranges
        expected = ", ".join(f"{dtype}[{', '.join(map(str, shape))}]" for dtype, shape in types)
        limits = "".join(f", with {name} in {low}..{top}" for name, (low, top) in ranges.items())

        def call(*inputs: Any) -> Any:
            if not _fit(inputs, types, device, ranges):
                raise InputError(f"the inputs must be the tensors ({expected}) on {device}{limits}")
            if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
                raise InputError("an input requires a gradient, which opsmith does not compute")
            results = program.run(*weights, *(x.resolve_neg().contiguous() for x in inputs))
            return results[0] if len(results) == 1 else tuple(results)

        self.call = call
