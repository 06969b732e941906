"""What branches, loop bodies and custom rules may do, and checks of what they return."""

from collections.abc import Sequence
from typing import Any

from fxforms import ops
from fxforms.boundary.trees import is_numeric
from fxforms.core.errors import MutationError, TransformError
from fxforms.core.levels import Interpreter
from fxforms.core.primitive import Primitive
from fxforms.core.pytree import Tree
from fxforms.core.types import Value, type_of
from fxforms.tensor.convert import value_of
from fxforms.tensor.handle import Refusal


class Isolated(Interpreter):
    """Runs a body as plain Python, but refuses writes to its closure, as tracing it would."""

    isolates = True

    def process(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        return primitive(*args, **params)


def no_writes(name: str, what: str = "an argument") -> Refusal:
    return Refusal(
        MutationError,
        f"{name}: the function writes to {what}, which would not reach the caller. Write to a "
        f"copy, and return the new value.",
    )


def pair(name: str, result: Tree, who: str, meaning: str) -> tuple[Tree, Tree]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        found = f"{len(result)} items" if isinstance(result, tuple | list) else "one value"
        raise TransformError(
            f"{name}: {who} must return a pair {meaning}, but it returned {found}."
        )
    return result[0], result[1]


def truth(name: str, what: str, pred: object) -> Value:
    """The boolean that Python's `if` would make of one number."""
    value = value_of(pred, saved=False) if is_numeric(pred) else None
    if value is None or value.size != 1:
        found = type(pred).__name__ if value is None else type_of(value)
        raise TransformError(
            f"{name}: {what} must be one boolean, but it is {found}. Reduce an array with any() or "
            f"all(), or choose element by element with np.where."
        )
    value = ops.reshape_to(value, ())
    return value if value.dtype.kind == "b" else ops.not_equal(value, 0)
