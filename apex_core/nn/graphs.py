"""What a CUDA graph is to a GPU, for a CPU: a list of operations on tensors that stay in place.

A small network spends more time in modules, autograd and allocation than in arithmetic. A replay
leaves all of those out.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Call = Callable[[], object]

_MOST_BYTES = 2**27  # A graph frees nothing. Work on this much is arithmetic, and needs none.
_REPEATS_BEFORE_CAPTURE = 32  # A capture takes as long as about ten calls.
_DEPENDS_ON_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}
_CONSTANTS = {"arange", "full", "new_zeros", "ones", "ones_like", "zeros", "zeros_like"}
_capturing: contextvars.ContextVar["CpuGraph | None"] = contextvars.ContextVar(
    "graph", default=None
)


class CpuGraph(TorchDispatchMode):
    """Work that is captured is also done. It can be replayed if the graph `is_whole` afterwards."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_whole = True
        self._calls: list[Call] = []
        self._bytes = 0

    @contextlib.contextmanager
    def capture(self) -> Iterator[None]:
        token = _capturing.set(self)
        try:
            with self:
                yield
        finally:
            _capturing.reset(token)

    def replay(self) -> None:
        for call in self._calls:
            call()

    def add(self, call: Call) -> None:
        if self.is_whole:
            self._calls.append(call)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch would import its compiler, which takes a second."""
        return False

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        if not self.is_whole or operation.namespace != "aten" or Tag.inplace_view in operation.tags:
            return result
        given = {_memory(tensor) for tensor in _tensors(args)}
        new = [tensor for tensor in _tensors(result) if _memory(tensor) not in given]
        self._bytes += sum(tensor.nbytes for tensor in new)
        if _DEPENDS_ON_VALUES.intersection(operation.tags) or self._bytes > _MOST_BYTES:
            self.is_whole, self._calls = False, []
        elif operation._schema.is_mutable:
            self.add(functools.partial(operation._op, *_aliases(args), **kwargs))
        elif new and "empty" not in operation.name():
            self.add(_refill(operation, _aliases(args), kwargs, _aliases(result)))
        return result


class Graphed:
    """A function without gradients, which is replayed while the shapes of its inputs stay the same.

    It must keep no state in Python, and the next call overwrites its outputs.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        self._function = function
        self._shapes, self._repeats = list[torch.Size](), 0
        self._graph: CpuGraph | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if (shapes := [each.shape for each in inputs]) != self._shapes:
            self._shapes, self._repeats, self._graph = shapes, 0, None
        self._repeats += 1
        if self._repeats == _REPEATS_BEFORE_CAPTURE:
            self._capture(inputs)
        elif self._graph:
            torch._foreach_copy_(self._inputs, inputs)
            self._graph.replay()
        else:
            return self._function(*inputs)
        return self._outputs

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        # In inference mode a graph would see composite operations, which cannot write in place.
        with torch.inference_mode(False), torch.no_grad():
            self._inputs = [each.clone() for each in inputs]
            with (graph := CpuGraph()).capture():
                self._outputs = self._function(*self._inputs)
        self._graph = graph if graph.is_whole else None


def run(call: Call) -> None:
    """For work that is none of torch's operations, and that keeps to the same memory."""
    call()
    if graph := _capturing.get():
        graph.add(call)


def _refill(operation: Any, args: Any, kwargs: dict[str, Any], outputs: Any) -> Call:
    """The fastest call that works `outputs` out again."""
    name, results = operation.overloadpacket.__name__, _tensors(outputs)
    if name == "_to_copy":
        return functools.partial(results[0].copy_, args[0])
    if name in _CONSTANTS:
        return functools.partial(results[0].copy_, results[0].clone())
    if isinstance(outputs, Tensor) and Tag.nondeterministic_seeded not in operation.tags:
        for function, key in _writers(operation):
            with contextlib.suppress(TypeError):  # It has no form for these arguments.
                call = functools.partial(function, *args, **kwargs, **{key: results[0]})
                call()
                return call

    keeps_gradients = torch.is_grad_enabled()  # oneDNN's LSTM has other outputs if so.

    def call_and_copy() -> None:
        with torch.set_grad_enabled(keeps_gradients):
            values = operation._op(*args, **kwargs)
        torch._foreach_copy_(results, _tensors(values))

    return call_and_copy


def _writers(operation: Any) -> Iterator[tuple[Callable[..., Any], str]]:
    """Its forms that write into a given tensor, with their keyword for that, fastest first."""
    forms = operation.overloadpacket
    for functions in (torch._C._VariableFunctions, torch._C._nn):
        if function := getattr(functions, forms.__name__, None):
            yield function, "out"
    for form in (getattr(forms, name) for name in forms.overloads() if name != "default"):
        *inputs, last = form._schema.arguments
        if last.is_out and _signature(inputs) == _signature(operation._schema.arguments):
            yield form._op, last.name


def _signature(arguments: list[Any]) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in arguments]


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, tuple | list):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _aliases(values: Any) -> Any:
    """The same memory, safe from autograd and from later changes of shape."""
    if isinstance(values, tuple | list):
        return [_aliases(value) for value in values]
    return values.detach() if isinstance(values, Tensor) else values


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
