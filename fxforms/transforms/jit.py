"""Compiling a function to native code, once for each signature."""

import threading
import types
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from fxforms.control.call import call as call_program
from fxforms.core.errors import TransformError
from fxforms.ir.program import Program
from fxforms.transforms.boundary import Key
from fxforms.transforms.naming import argument_name, dressed_as, label, positional_names
from fxforms.transforms.staging import StagedCall, Trace

_CACHED_TRACES = 256
_RETRACES_BEFORE_WARNING = 8


def jit(
    f: Callable[..., Any],
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[..., Any]:
    """The function that runs `f` as native code.

    `f` is traced and compiled once for each signature. Arrays, NumPy scalars and Python floats are
    traced, so only their shapes and dtypes count. Other leaves, and the arguments named by
    `static_argnums` and `static_argnames`, count by value. Tracing freezes the plain values that
    `f` closes over, and its side effects happen only then.
    """
    return Jitted(f, static_argnums, static_argnames)


def compile_program(program: Program) -> Any:
    from fxforms.compiler import executable  # LLVM is loaded on first use

    return executable.compile_program(program)


class Jitted:
    def __init__(
        self,
        f: Callable[..., Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
    ) -> None:
        self._f = f
        self._name = label("jit", f)
        self._numbers = tuple(
            [static_argnums] if isinstance(static_argnums, int) else static_argnums
        )
        self._names = tuple(
            [static_argnames] if isinstance(static_argnames, str) else static_argnames
        )
        self._static = self._static_keys()
        self._traces: OrderedDict[Hashable, Trace] = OrderedDict()
        self._lock = threading.Lock()
        self._latest: dict[Key, Hashable] = {}
        self._retraces: Counter[Key] | None = Counter()
        dressed_as(f, self._name)(self)

    def _static_keys(self) -> frozenset[Key]:
        """The static arguments, by position and by keyword, as they may be passed either way."""
        if not all(type(n) is int and n >= 0 for n in self._numbers):
            raise TransformError(
                f"{self._name}: static_argnums must be ints from 0 up, but got {self._numbers}."
            )
        if not all(type(name) is str for name in self._names):
            raise TransformError(
                f"{self._name}: static_argnames must be strings, but got {self._names}."
            )
        keys: set[Key] = {*self._numbers, *self._names}
        for both in enumerate(positional_names(self._f) if keys else ()):
            if not keys.isdisjoint(both):
                keys.update(both)
        return frozenset(keys)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = self.stage(args, kwargs)
        trace = self._trace_for(call)
        outs = call_program(
            *trace.closure, *call.values, program=trace.program, compiler=compile_program
        )
        return trace.finish(call, outs)

    def stage(self, args: Any, kwargs: Any) -> StagedCall:
        return StagedCall(self._name, self._f, args, kwargs, self._static)

    def _trace_for(self, call: StagedCall) -> Trace:
        signature = call.signature()
        key = tuple(signature.items())
        with self._lock:
            trace = self._traces.get(key)
            if trace is not None:
                self._traces.move_to_end(key)
        if trace is not None and trace.suits(call):
            return trace
        self._note_retrace(signature)
        trace = call.trace()
        if not trace.closure:
            with self._lock:
                self._traces[key] = trace
                if len(self._traces) > _CACHED_TRACES:
                    self._traces.popitem(last=False)
        return trace

    def _note_retrace(self, signature: dict[Key, Hashable]) -> None:
        latest, self._latest = self._latest, signature
        if (retraces := self._retraces) is None:
            return
        retraces.update(key for key, now in signature.items() if latest.get(key, now) != now)
        for key, count in retraces.most_common(1):
            if count >= _RETRACES_BEFORE_WARNING:
                self._retraces = None
                warnings.warn(
                    f"{self._name} has been compiled {count + 1} times because its argument "
                    f"{argument_name(self._f, key)} keeps changing. Keep shapes and dtypes fixed, "
                    f"and pass a counter as np.int64(i), since a Python int is static.",
                    RuntimeWarning,
                    stacklevel=4,
                )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._f, self._numbers, self._names)

    def __repr__(self) -> str:
        return f"<{self._name}>"
