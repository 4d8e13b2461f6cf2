"""Finds the axes of a module's inputs that `tune_module`'s `dims` are for."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opsmith._errors import InputError
from opsmith._torch.example import Example

# An input's position, and an axis of it.
Place = tuple[int, int]


def _named_by_shapes(example: Example, shapes: Mapping[str, Sequence[Any]]) -> dict[Place, str]:
    named: dict[Place, str] = {}
    for name, shape in shapes.items():
        if name not in example.input_names:
            known = ", ".join(example.input_names)
            raise InputError(f"shapes: {example.name} has no input {name!r}, only {known}")
        position = example.input_names.index(name)
        given = example.inputs[position].shape
        pairs = zip(shape, given, strict=False)
        if len(shape) != len(given) or any(a != b for a, b in pairs if not isinstance(a, str)):
            raise InputError(f"shapes: the example for {name!r} is {list(given)}, not {shape}")
        named |= {(position, axis): x for axis, x in enumerate(shape) if isinstance(x, str)}
    return named


def _named_by_tracing(example: Example, names: Sequence[str]) -> dict[Place, str]:
    """Axes that the module leaves free share a name if they have the same extent."""
    extents = {
        (position, axis): extent
        for position, tensor in enumerate(example.inputs)
        for axis, extent in enumerate(tensor.shape)
        if extent > 1
    }
    module, weights = example.export(dict.fromkeys(extents, torch.export.Dim.AUTO))
    inputs = [x.meta["val"] for x in module.graph.find_nodes(op="placeholder") if x not in weights]
    traced = {place: inputs[place[0]].shape[place[1]] for place in extents}
    free = [at for at, x in traced.items() if not isinstance(x, int) and x.node.expr.free_symbols]
    distinct = list(dict.fromkeys(extents[place] for place in free))
    if len(distinct) != len(names):
        first = [names[0] if not axis else n for axis, n in enumerate(example.inputs[0].shape)]
        raise InputError(
            f"dims has {len(names)} range(s), but the extents above 1 that {example.name} leaves "
            f"free are {distinct}; name the axes, as in shapes={ {example.input_names[0]: first} }"
        )
    return {place: names[distinct.index(extents[place])] for place in free}


def named_axes(example: Example, options: Mapping[str, Any]) -> dict[Place, str]:
    """Each name is a key of `dims`, whose value is a range."""
    dims = options.get("dims") or {}
    ranges = {name: ends for name, ends in dims.items() if not isinstance(ends, int)}
    for name, ends in ranges.items():
        if not (isinstance(ends, tuple | list) and len(ends) == 2 and 1 <= ends[0] < ends[1]):
            raise InputError(f"dims: {name!r} must be (least, most), from 1 up, not {ends!r}")
    named = _named_by_shapes(example, options.get("shapes") or {})
    if ranges and not named:
        named = _named_by_tracing(example, list(ranges))
    for name in dims.keys() ^ named.values():
        raise InputError(f"{name!r} must be both in dims and the name of an axis in shapes")
    for (position, axis), name in named.items():
        extent = example.inputs[position].shape[axis]
        least, most = (
            (max(2, ranges[name][0]), ranges[name][1]) if name in ranges else [dims[name]] * 2
        )
        if not least <= extent <= most:
            raise InputError(f"the example's {name} is {extent}, and must be in {least}..{most}")
    return {place: name for place, name in named.items() if name in ranges}
