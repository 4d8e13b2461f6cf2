"""Runs and exports a PyTorch module, and judges other results against its own."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree

from opsmith._errors import Error, InputError

# Shares of an output's largest magnitude. They allow for rounding through a deep network.
_TOLERANCE = 1e-3
_NARROW_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_TF32_TOLERANCE = 3e-2
# How many times the module's own rounding error a result may be off by. In f32 that error depends
# much on the order of a sum; a narrow type's comes from storing values, and does not.
_ROUNDING_ALLOWANCE = 128
_NARROW_ROUNDING_ALLOWANCE = 8
# In any one run, a small output's error can happen to be 0.
_ROUNDING_RUNS = 8
# Enough to change every rounding in f32, and too little to change how well a result is conditioned.
_NUDGE = 2**-12
_ASSERT_TYPE = torch.ops.aten._assert_tensor_metadata.default


def _random_state(device: torch.device) -> list[int]:
    state = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    return list(state.tolist())


def difference(actual: torch.Tensor, expected: torch.Tensor, least_magnitude: float = 0) -> float:
    """As a share of the largest magnitude that is expected.

    Infinite unless types, shapes, integers and non-finite values match exactly.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return float("inf")
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    gap = (actual[differs].double() - expected[differs].double()).abs().max()
    if not (expected.is_floating_point() and gap.isfinite()):
        return float("inf")
    return float(gap / expected[expected.isfinite()].abs().max().double().clamp(least_magnitude))


def tolerance_for(tensors: Iterable[torch.Tensor]) -> float:
    return max(_NARROW_TOLERANCES.get(tensor.dtype, _TOLERANCE) for tensor in tensors)


def _nudged(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A copy, in which floats have moved a little, both together and each by itself."""
    if not tensor.is_floating_point():
        return tensor.clone()
    common, own = (
        torch.rand(shape, generator=generator, device="cpu") for shape in ((), tensor.shape)
    )
    step = max(_NUDGE, torch.finfo(tensor.dtype).eps)
    return (tensor * (1 + step * (common - own)).to(tensor.device)).to(tensor.dtype)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _largest_finite_gap(actual: torch.Tensor, exact: torch.Tensor) -> float:
    gaps = (actual.double() - exact.double()).abs().nan_to_num(0, 0, 0)
    return float(gaps.max()) if gaps.numel() else 0.0


def _parameter_names(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> list[str]:
    names: list[str] = []
    for name, value in inspect.signature(module.forward).bind(*inputs).arguments.items():
        names += [f"{name}_{i}" for i in range(len(value))] if type(value) is tuple else [name]
    return names


class Example:
    """A module, inputs for it, and its outputs. Neither the module nor the inputs change."""

    def __init__(self, module: torch.nn.Module, inputs: torch.Tensor | Sequence[torch.Tensor]):
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"expected a torch.nn.Module, not {type(module).__name__}")
        given = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        if not given or not all(isinstance(value, torch.Tensor) for value in given):
            raise TypeError("the example inputs must be a tensor or a tuple of tensors")
        self._module = module
        self.name = type(module).__name__
        self.inputs = tuple(tensor.detach() for tensor in given)
        self.device = self.inputs[0].device
        leaves, structure = _pytree.tree_flatten_with_path(self._run())
        self.input_names = _parameter_names(module, self.inputs)
        self._expected = [leaf for _, leaf in leaves]
        others = [
            f", but result{_pytree.keystr(path)} is a {type(leaf).__name__}"
            for path, leaf in leaves
            if not isinstance(leaf, torch.Tensor)
        ]
        if others or not leaves:
            rule = "must return tensors, alone or in tuples or dicts"
            raise InputError(f"{self.name} {rule}{''.join(others[:1])}")
        self.structure = None if structure.is_leaf() else structure

    def shortened(self, places: Iterable[tuple[int, int]]) -> "Example":
        """With an extent of 1 at each input's position and axis."""
        inputs = list(self.inputs)
        for position, axis in places:
            inputs[position] = inputs[position].narrow(axis, 0, 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Example(self._module, inputs)

    def export(
        self, dims: Mapping[tuple[int, int], Any]
    ) -> tuple[torch.fx.GraphModule, dict[torch.fx.Node, torch.Tensor]]:
        """A functional graph that gives the outputs, and the values of its first inputs.

        `dims` has the exporter's Dim for an input's position and axis.
        """
        copies, shapes = self.copies(), torch.export.ShapesCollection()
        for index, tensor in enumerate(copies):
            shapes[tensor] = {axis: dim for (at, axis), dim in dims.items() if at == index}
        try:
            with warnings.catch_warnings(), torch.no_grad():
                # The exporter's own are about its internals, or about a mode that `_run` judges.
                warnings.simplefilter("ignore")
                exported = torch.export.export(
                    self._module, copies, dynamic_shapes=shapes if dims else None, strict=False
                )
                exported = exported.run_decompositions({})
        except Exception as error:
            # The first line of a complaint about a range says nothing.
            cause = " ".join(map(str.strip, str(error).strip().splitlines()[: 2 if dims else 1]))
            raise InputError(f"PyTorch cannot export {self.name}: {cause}") from error
        graph, signature = exported.graph, exported.graph_signature
        results = zip(signature.output_specs, graph.output_node().args[0], strict=True)
        kept = tuple(node for spec, node in results if spec.kind == OutputKind.USER_OUTPUT)
        graph.output_node().args = (kept,)
        for node in graph.find_nodes(op="call_function", target=_ASSERT_TYPE):
            graph.erase_node(node)
        graph.eliminate_dead_code()
        state = exported.state_dict | exported.constants
        inputs = zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True)
        weights = {node: state[spec.target].detach() for spec, node in inputs if spec.target}
        return exported.graph_module, weights

    def compare(
        self,
        results: Any,
        tolerance: float | None,
        tf32: bool,
        blame: Callable[["Example", float], str],
    ) -> float:
        """Returns the largest difference, or raises Error if it is past the tolerance.

        `blame` says where results first differ by more than that.
        """
        outputs = results if isinstance(results, tuple) else (results,)
        if len(outputs) != len(self._expected):
            raise Error(f"{self.name} has {len(self._expected)} outputs, but {len(outputs)} came")
        differences = list(map(difference, outputs, self._expected))
        if tolerance is None:
            tensors = (*self.inputs, *self._expected, *self._module.parameters())
            plain = tolerance_for(tensors)
            tolerance = max(plain, _TF32_TOLERANCE if tf32 else 0)
            if max(differences) > tolerance:
                # An output whose terms cancel is all rounding error, and no share of it will do.
                times = _ROUNDING_ALLOWANCE if plain == _TOLERANCE else _NARROW_ROUNDING_ALLOWANCE
                floors = [times * error / plain for error in self._rounding_errors()]
                differences = list(map(difference, outputs, self._expected, floors))
        worst = max(differences)
        if not worst <= tolerance:
            raise Error(
                f"the tuned {self.name} does not match the module: output "
                f"{differences.index(worst)} differs by {worst:.2g} of its largest magnitude, and "
                f"the tolerance is {tolerance:g}; {blame(self, tolerance)}"
            )
        return worst

    def copies(self) -> tuple[torch.Tensor, ...]:
        """A module may write to its inputs, and the exporter would merge two that are one."""
        return tuple(x.clone(memory_format=torch.contiguous_format) for x in self.inputs)

    def _call(self, state: dict[str, torch.Tensor], inputs: Sequence[torch.Tensor]) -> Any:
        """With `state` in place of those parameters and buffers."""
        # cuDNN would round f32 to TF32.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
            return torch.func.functional_call(self._module, state, tuple(inputs))

    def _rounding_errors(self) -> list[float]:
        """How far each output of the module is from a float64 run's, on data near the example's."""
        generator = torch.Generator().manual_seed(0)
        tensors = {**dict(self._module.named_parameters()), **dict(self._module.named_buffers())}
        runs = []
        for _ in range(_ROUNDING_RUNS):
            state = {name: _nudged(tensor.detach(), generator) for name, tensor in tensors.items()}
            inputs = [_nudged(tensor, generator) for tensor in self.copies()]
            try:
                exact = self._call(*_pytree.tree_map(_widened, (state, inputs)))
            except RuntimeError:
                # The module fixes its own types, so nothing shows what its error is.
                return [0.0] * len(self._expected)
            rounded = self._call(state, inputs)
            runs.append(list(map(_largest_finite_gap, *map(_pytree.tree_leaves, (rounded, exact)))))
        # The worst run may have fallen on either side of a comparison.
        return [sorted(errors)[-2] for errors in zip(*runs, strict=True)]

    def _run(self) -> Any:
        before = dict(self._module.named_buffers())
        buffers = {name: buffer.clone() for name, buffer in before.items()}
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            state = _random_state(self.device)
            outputs = self._call(buffers, self.copies())
            is_random = _random_state(self.device) != state
        training = any(part.training for part in self._module.modules())
        advice = "; it is in training mode, so call .eval() for inference" if training else ""
        if is_random:
            raise InputError(f"{self.name} draws random numbers, which opsmith cannot{advice}")
        changed = [name for name in before if difference(buffers[name], before[name]) != 0]
        if changed and not training:
            raise InputError(f"{self.name} changes its buffer {changed[0]} when it is called")
        if changed:
            warnings.warn(
                f"{self.name} is in training mode, and so is the tuned function: batch norms use "
                f"each batch's statistics. It does not update buffers such as {changed[0]}. "
                "Call .eval() first for inference.",
                stacklevel=4,
            )
        return outputs
