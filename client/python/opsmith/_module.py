"""The entry points for PyTorch, which is optional and slow to import."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from opsmith._errors import InputError
from opsmith._explanation import Explanation
from opsmith._library import Library
from opsmith._options import BackendOptions, FilePath, TuneOptions, check_names, coordinator_of
from opsmith._records import Job

if TYPE_CHECKING:
    import torch


class TunedModule:
    """Takes and returns what the module does; `tune_module` makes one.

    `error` is the largest difference from the module on the example inputs, as a share of an
    output's magnitude. If part of the module stays in PyTorch, `library` and `job` are those of
    its largest region.
    """

    def __init__(
        self, call: Callable[..., Any], library: Library, structure: Any, job: Job, error: float
    ) -> None:
        self.library = library
        self.job = job
        self.error = error
        self._call = call
        self._structure = structure

    def __call__(self, *inputs: object) -> Any:
        results = self._call(*inputs)
        if self._structure is None:
            return results
        return self._structure.unflatten(results if isinstance(results, tuple) else [results])


def tune_module(
    module: "torch.nn.Module",
    example_inputs: "torch.Tensor | Sequence[torch.Tensor]",
    *,
    output: FilePath | None = None,
    tolerance: float | None = None,
    progress: bool = True,
    **options: Unpack[TuneOptions],
) -> TunedModule:
    """Traces, tunes, compiles and loads the module, with its weights and its mode as they are now.

    Raises Error if the result differs from the module's on the example inputs by more than
    `tolerance`. `output` keeps the library as a file. The other options are `tune`'s, and the
    target and the GPU are by default the inputs'. `dims` gives ranges to the axes that `shapes`
    names, or else to those that the module leaves free.
    """
    check_names(options, TuneOptions)
    from opsmith._torch.example import Example
    from opsmith._torch.tuning import Tuning

    example = Example(module, example_inputs)
    tuning = Tuning(example, output, {**options, "progress": progress})
    error = max(
        each.compare(tuning.call(*each.inputs), tolerance, tuning.job["tf32"], tuning.blame)
        for each in tuning.examples()
    )
    return TunedModule(tuning.call, tuning.library, example.structure, tuning.job, error)


def _check(options: BackendOptions) -> None:
    check_names(options, BackendOptions)
    if not coordinator_of(options) and options.get("detach"):
        raise InputError("detach hands jobs to a coordinator, so it needs a server")


def torch_backend(
    graph: "torch.fx.GraphModule",
    example_inputs: Sequence[Any],
    *,
    options: BackendOptions | None = None,
) -> Callable[..., Any]:
    """The back end that `torch.compile` knows as "opsmith"."""
    _check(options or {})
    from opsmith._torch.backend import compile_graph

    return compile_graph(graph, example_inputs, options or {})


def explain(
    module: Callable[..., Any], inputs: Any, **options: Unpack[BackendOptions]
) -> Explanation:
    """Compiles a copy of the module as the back end would, and runs each region beside PyTorch.

    `inputs` is a tensor or a tuple of arguments. This clears what `torch.compile` has compiled.
    """
    _check(options)
    from opsmith._torch import explain

    return explain.explain(
        module, inputs if isinstance(inputs, list | tuple) else [inputs], options
    )
