"""The back end of `torch.compile`."""

import functools
import logging
import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from opsmith._affinity import given_cpus
from opsmith._errors import InputError
from opsmith._options import coordinator_of
from opsmith._torch import traces
from opsmith._torch.call import Call
from opsmith._torch.libraries import Libraries, cache_folder
from opsmith._torch.program import Program, device_of
from opsmith._torch.regions import Translation, tensor_of
from opsmith._torch.sizes import Varies, is_symbolic, ranges_around

_log = logging.getLogger("opsmith")

# A graph that no range serves is compiled for this many sizes, and runs in PyTorch for others.
_MAX_SIZES = 8
# Weights that have this often changed after one call are state, and are no longer frozen.
_MAX_REFREEZES = 8
_GRADIENTS = "a graph that needs gradients stays in PyTorch; call it under torch.no_grad()"

# Is given each new program and its inputs, and returns the outputs.
Observer = Callable[[Program, Sequence[Any]], Any]
# The frozen weights' identities, the sum of the frozen buffers' versions, and the translation.
_Key = tuple[object, int, Translation | None]


def with_device(options: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """The target and the GPU are by default the tensors'."""
    completed = {**options, "target": options.get("target") or device.type}
    if device.type == "cuda" and options.get("gpu") is None and not coordinator_of(options):
        completed["gpu"] = device.index
    return completed


def _size_of(value: Any) -> object:
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


class _Translations:
    """An ATen graph's: one for a range of sizes if that can be, and else one for each size."""

    def __init__(self, module: GraphModule, fallback: bool) -> None:
        self._module = module
        self._fallback = fallback
        self._inputs = module.graph.find_nodes(op="placeholder")
        self.dynamic = [at for at, node in enumerate(self._inputs) if is_symbolic(tensor_of(node))]
        # None stands for PyTorch.
        self.by_sizes: dict[object, Translation | None] = {}
        self._ranged: Translation | None = None
        self._tries_ranges = bool(self.dynamic)
        self._fixed = 0

    def choose(
        self, args: Sequence[Any], adopt: Callable[[Translation], None]
    ) -> Translation | None:
        """For new sizes. `adopt` compiles a translation for a range, or raises Varies."""
        given = dict(zip(self._inputs, args, strict=True))
        narrower = self._ranged
        if narrower and narrower.dimensions.cover(given):
            return narrower
        if self._tries_ranges and (wider := self._for_a_range(given, adopt)):
            self._ranged = wider
            return wider
        if self._fixed >= _MAX_SIZES and self._fallback:
            return None
        self._fixed += 1
        module = self._module
        if self.dynamic:
            with torch.fx.traceback.preserve_node_meta():
                run = torch.fx.Interpreter(module).run
                module = make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(*args)
            module.graph.eliminate_dead_code()
            module.graph.set_codegen(torch.fx.graph.CodeGen())
        return Translation(module, device_of(module))

    def _for_a_range(
        self, given: Mapping[Node, Any], adopt: Callable[[Translation], None]
    ) -> Translation | None:
        earlier = self._ranged.dimensions if self._ranged else None
        for dimensions in ranges_around(self._module, given, earlier):
            try:
                translation = Translation(self._module, device_of(self._module), dimensions)
                adopt(translation)
            except Varies as reason:
                _log.info("a graph is compiled for each size, since %s", reason)
                self._tries_ranges = False
                continue
            self._tries_ranges = True
            return translation
        return None


class _Variants:
    """An ATen graph's programs: one for each translation, and for each set of frozen weights.

    Dynamo gives modules of one class the same graph, so weights are told apart by identity.
    Another graph may write to a buffer, so those are also told apart by their versions.
    """

    def __init__(
        self,
        module: GraphModule,
        weights: Sequence[int],
        buffers: Sequence[int],
        options: Mapping[str, Any],
        observer: Observer | None,
    ) -> None:
        self._module = module
        self._weights = weights
        self._buffers = buffers
        self._options = options
        self._observer = observer
        self._translations = _Translations(module, options.get("fallback", True))
        self._dynamic, self._by_sizes = self._translations.dynamic, self._translations.by_sizes
        self._runs: dict[_Key, Call] = {}
        self._used_once: dict[_Key, Call] = {}
        self._refreezes = 0
        self._lock = threading.RLock()
        # Repeating one makes the result a tuple even for a single weight.
        self._pick: Any = weights and operator.itemgetter(*weights, weights[0])

    def __call__(self, *args: Any) -> Any:
        sizes = tuple([_size_of(args[index]) for index in self._dynamic]) if self._dynamic else ()
        key: _Key = (
            tuple(map(id, self._pick(args))) if self._weights else (),
            sum([args[index]._version for index in self._buffers]) if self._buffers else 0,
            self._by_sizes.get(sizes),
        )
        run = self._runs.get(key)
        return run(*args) if run else self._early_call(key, sizes, args)

    def _early_call(self, key: _Key, sizes: object, args: Sequence[Any]) -> Any:
        if key[2] is None and self._by_sizes.get(sizes, False) is None:
            return self._module.forward(*args)
        with self._lock:
            for other in [*self._runs, *self._used_once]:
                if other[0] == key[0] and other[1] != key[1]:
                    self._forget(other)
            if self._weights and self._refreezes >= _MAX_REFREEZES:
                self._weights, self._buffers, self._runs, self._used_once = [], [], {}, {}
                return self(*args)
            programs: dict[Translation, Program] = {}

            def adopt(ranged: Translation) -> None:
                programs[ranged] = self._compile(ranged, args)
                self._forget_ranges()

            if sizes not in self._by_sizes:
                self._by_sizes[sizes] = self._translations.choose(args, adopt)
            translation = self._by_sizes[sizes]
            key = key[0], key[1], translation
            if run := self._used_once.pop(key, None):
                self._runs[key] = run
            if not (translation is None or key in self._runs):
                program = programs.get(translation) or self._compile(translation, args)
                return self._first_call(key, program, args)
        return self(*args)

    def _first_call(self, key: _Key, program: Program, args: Sequence[Any]) -> Any:
        results = self._observer(program, args) if self._observer else program.run(*args)
        self._used_once[key] = program.run
        # An identity can be reused once its tensor is gone.
        watcher = weakref.WeakMethod(self._forget)
        for index in self._weights:
            weakref.finalize(args[index], _notify, watcher, key).atexit = False
        return results

    def _forget(self, key: _Key) -> None:
        self._runs.pop(key, None)
        self._refreezes += self._used_once.pop(key, None) is not None

    def _forget_ranges(self) -> None:
        """A wider range takes their place, and each holds a copy of the frozen weights."""
        tables: list[dict[Any, Any]] = [self._runs, self._used_once]
        for sizes, translation in list(self._by_sizes.items()):
            if translation and translation.dimensions:
                del self._by_sizes[sizes]
        for table in tables:
            for key in [key for key in list(table) if key[2].dimensions]:
                del table[key]

    def _compile(self, translation: Translation, args: Sequence[Any]) -> Program:
        device = translation.device
        options = with_device(self._options, device)
        if not options["target"].startswith(device.type):
            raise InputError(f"the target is {options['target']}, but the tensors are on {device}")
        if device.type == "cpu" and options.get("threads") is None:
            limit = torch.get_num_threads()
            options["threads"] = limit if limit < len(given_cpus()) else None
        inputs = translation.module.graph.find_nodes(op="placeholder")
        frozen = {inputs[index]: args[index] for index in self._weights}
        libraries = Libraries(options, device, strict=False)
        return Program(translation, libraries, frozen, options.get("fallback", True))


def _notify(watcher: Callable[[], Any], key: object) -> None:
    if forget := watcher():
        forget(key)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _in_pytorch(module: GraphModule, options: Mapping[str, Any]) -> Call:
    if not options.get("fallback", True):
        raise InputError(_GRADIENTS)
    _warn_once(f"opsmith: {_GRADIENTS}")
    forward: Call = module.forward
    return forward


def _needs_gradients(module: GraphModule) -> bool:
    outputs = (
        node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes
    )
    return any(getattr(output, "grad_fn", None) is not None for output in outputs)


def _only_computes(metadata: Any, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd's wrapper would do nothing but pass inputs and outputs on."""
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    return not (
        metadata.num_mutated_inp_runtime_indices
        or metadata.num_outputs_aliased
        or metadata.num_intermediate_bases
        or metadata.tokens
        or metadata.is_rng_op_functionalized
        or metadata.grad_enabled_mutation is not None
        or torch._C._is_any_autocast_enabled()
        or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        or any(type(x) not in (torch.Tensor, torch.nn.Parameter) for x in tensors)
    )


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    observer: Observer | None = None,
) -> Call:
    """Takes Dynamo's graph. Its regions are compiled at the first call, which has real tensors."""
    if _needs_gradients(module):
        return _in_pytorch(module, options)

    def variants_of(functional: GraphModule, static_inputs: Sequence[int]) -> _Variants:
        weights = [
            index
            for index in static_inputs
            if options.get("freeze") and isinstance(inputs[index], torch.Tensor)
            # A buffer made in inference mode has no version to show that another graph changed it.
            if isinstance(inputs[index], torch.nn.Parameter) or not inputs[index].is_inference()
        ]
        buffers = [index for index in weights if not isinstance(inputs[index], torch.nn.Parameter)]
        return _Variants(functional, weights, buffers, options, observer)

    trace = traces.place_of(module, inputs, cache_folder(options.get("cache")))
    if trace and (kept := traces.recall(trace)):
        return variants_of(*kept).__call__
    unwrapped: list[Call] = []

    def for_inference(functional: GraphModule, examples: Sequence[Any]) -> Call:
        metadata: Any = TracingContext.get().fw_metadata
        same_inputs = len(examples) == len(inputs)
        static_inputs = [
            index
            for index in (metadata.static_input_indices if same_inputs else ())
            if not metadata.input_info[index].mutates_data
        ]
        variants = variants_of(functional, static_inputs)
        if same_inputs and _only_computes(metadata, inputs):
            unwrapped.append(variants.__call__)
            if trace:
                traces.keep(trace, functional, static_inputs)
        boxed: Call = make_boxed_func(variants)
        return boxed

    def for_training(functional: GraphModule, examples: Sequence[Any]) -> Call:
        boxed: Call = make_boxed_func(_in_pytorch(functional, options))
        return boxed

    wrapped = aot_autograd(fw_compiler=for_training, inference_compiler=for_inference)(
        module, inputs
    )
    return unwrapped[0] if unwrapped else wrapped
