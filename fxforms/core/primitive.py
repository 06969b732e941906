"""Primitives, which are the ops that interpreters know, and their dispatch."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from fxforms.core.levels import (
    Interpreter,
    Tracer,
    live_interpreters,
    without_dead_levels,
)
from fxforms.core.masking import STOPS, Masking
from fxforms.core.types import DType, Value

Rule: TypeAlias = Callable[..., Any]
Pullback: TypeAlias = Callable[[Any], Any]
Family: TypeAlias = Literal["elementwise", "rearrange", "reduction", "update", "call", "other"]

PRIMITIVES: dict[str, "Primitive"] = {}  # every primitive, by name


class Effect(enum.Flag):
    """What an op may do besides computing its results.

    An op with a side effect runs each time that it is called, in order. One that can only fail is
    dropped when unused, merged and folded like any other, but must not run where it would not have.
    """

    NONE = 0
    PRINTS = enum.auto()
    DRAWS = enum.auto()  # advances the global random stream
    CALLS_PYTHON = enum.auto()
    CAN_FAIL = enum.auto()  # raises for some values of operands whose types are right
    SIDE_EFFECTS = PRINTS | DRAWS | CALLS_PYTHON


class Batch(NamedTuple):
    """What a batching rule is told. The batch is axis 0 of each argument marked in `mapped`."""

    size: int
    mapped: tuple[bool, ...]
    randomness: str


@dataclass(eq=False, repr=False)
class Primitive:
    """An op with one result. Arrays are passed by position, and hashable parameters by keyword.

    Each rule also takes the parameters, and all but the first two are written with primitives:

    - `impl(*arrays)` runs NumPy. It may return a view, and never writes to its arguments.
    - `infer(*types)` gives the result's `ArrayType`, or raises what `impl` would for those types.
      It also refuses parameters that don't fit them, since compiled code trusts those.
    - `batch(batch, *args)` gives the result with the batch as axis 0.
    - `jvp(tangents, out, *args)` gives the result's tangent. `None` stands for zero.
    - `vjp(position, out, *args)` gives the pullback to one argument, or `None` for zero. The tape
      keeps only what that function closes over.
    - `decompose(*args)`, if there is one, gives the same result by simpler primitives.

    An op with no `jvp` and `vjp` has derivative zero. Interpreters fit what these two return to the
    right shape and dtype. A pullback is the plain transpose of the JVP: nothing is conjugated.
    `masking` says how a cotangent's mask passes the op; by default it stops there.
    `refine_masking(*args)` may give one that asks for less, which suffices for those operands.
    """

    name: str
    impl: Rule
    infer: Rule
    batch: Rule
    jvp: Rule | None = None
    vjp: Rule | None = None
    decompose: Rule | None = None
    family: Family = "other"
    # For ops that promote: the dtypes that the operands are converted to, then the result's.
    # It is given dtypes, and the types `int`, `float` and `complex` for Python scalars.
    resolve: Callable[..., tuple[DType, ...]] | None = None
    masking: Masking = STOPS
    refine_masking: Callable[..., Masking] | None = None
    # For an op that exists for its derivatives, which its decomposition does not have.
    decompose_drops_derivatives: bool = False
    # Why the op's derivative may be NaN, for `detect_anomaly` to say.
    nan_cause: str = ""
    # Only a `MultiPrimitive` may have side effects.
    effects: Effect = Effect.NONE

    multiple: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already a primitive named {self.name!r}")
        self._has_side_effects = bool(self.effects & Effect.SIDE_EFFECTS)

    def __call__(self, *args: Value, **params: Any) -> Any:
        top = None
        for arg in args:
            if isinstance(arg, Tracer) and (top is None or arg.interpreter.level > top.level):
                top = arg.interpreter
        if top is None:
            return self.impl(*args, **params)
        if top.direct:
            return top.process(self, args, params)
        if top.live and top.monitor:
            return top.monitor(top, self, args, params)
        return self(*map(without_dead_levels, args), **params)

    def has_side_effects(self, params: dict[str, Any]) -> bool:
        """Whether each call must happen, in order, even if its results are unused or known."""
        return self._has_side_effects

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return primitive_named, (self.name,)


class Pointwise(Primitive):
    """An elementwise op of `x`, or of `x` and `y`.

    Most calls are of these, and dispatch is quicker without loops and keywords.
    """

    def __call__(self, x: Value, y: Value = None) -> Any:
        top = x.interpreter if isinstance(x, Tracer) else None
        if isinstance(y, Tracer) and (top is None or y.interpreter.level > top.level):
            top = y.interpreter
        if top is None:
            return self.impl(x) if y is None else self.impl(x, y)
        if top.direct:
            return top.process_pointwise(self, x, y)
        return super().__call__(x) if y is None else super().__call__(x, y)


@dataclass(eq=False, repr=False)
class MultiPrimitive(Primitive):
    """An op with a list of results. Its rules run the op themselves, so they may run a variant.

    - `infer` gives a list of types, and `batch` gives `(outs, which of them are mapped)`.
    - `jvp(tangents, *args)` gives `(outs, their tangents)`.
    - `vjp(needed, *args)` gives `(outs, pullback)`, from each operand's `Need`. The pullback takes
      one cotangent per result and gives one per argument; each may be `None` or structured (see
      `ops/cotangents.py`). If it has `connected`, as a tape does, that is each result's `Need`.

    A call with side effects goes through every live interpreter, whatever its
    arguments: a `vmap` must know of it, and a trace must record it.
    """

    multiple: ClassVar[bool] = True

    def __call__(self, *args: Value, **params: Any) -> Any:
        if not self.has_side_effects(params):
            return super().__call__(*args, **params)
        values = [without_dead_levels(arg) for arg in args]
        top = _innermost(values)
        if top is None:
            return self.impl(*values, **params)
        return top.run_below(top.monitor or type(top).process, top, self, values, params)


def _innermost(values: Sequence[Value]) -> Interpreter | None:
    candidates = [value.interpreter for value in values if isinstance(value, Tracer)]
    candidates += live_interpreters()[-1:]
    return max(candidates, key=lambda interpreter: interpreter.level, default=None)


def primitive_named(name: str) -> Primitive:
    return PRIMITIVES[name]
