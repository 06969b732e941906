"""The boundary of a transform: a user's function on pytrees, seen as a pure flat function."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fxforms.core.errors import MutationError
from fxforms.core.levels import Tracer, live_interpreters, without_dead_levels
from fxforms.core.pytree import LEAF, Tree, TreeSpec, flatten, leaf_paths
from fxforms.core.types import Value
from fxforms.tensor.convert import (
    NUMERIC_KINDS,
    contains_tensor,
    is_traced,
    kind_of,
    value_of,
)
from fxforms.tensor.handle import READ_ONLY, Kind, Memory, Refusal
from fxforms.tensor.layout import layout_of
from fxforms.tensor.snapshots import live_tapes
from fxforms.tensor.tensor import Tensor
from fxforms.tensor.unwrapping import ObjectArrays
from fxforms.transforms.naming import argument_name, clarified
from fxforms.transforms.results import Exporter, Structure

Key = int | str  # an argument's position or keyword
# Whether a leaf of the argument with this key becomes an input. If not, it is passed as it is.
Selector = Callable[[Key, Any], bool]

_ARRAY_TYPES = frozenset({Tensor, np.ndarray, np.memmap})
_ARRAY, _BORROWED = Kind.ARRAY, Memory.BORROWED


def is_array(leaf: Any) -> bool:
    """Whether `leaf` is a tensor or an ordinary ndarray of numbers, as opposed to a scalar."""
    if type(leaf) not in _ARRAY_TYPES:
        return False
    return leaf.dtype.kind in NUMERIC_KINDS or contains_tensor(leaf)


class Input:
    """A leaf that the function gets as a tensor. A transform may change how that tensor looks."""

    __slots__ = ("key", "kind", "layout", "leaf", "position", "refusal", "value")

    def __init__(self, key: Key, position: int, leaf: Any) -> None:
        self.key = key
        self.position = position  # among the leaves of its argument
        self.leaf = leaf
        self.refusal: Refusal | None
        if type(leaf) is Tensor:
            self.value = without_dead_levels(leaf._read())
            self.kind, self.layout, self.refusal = leaf._kind, leaf._layout, leaf._refusal
        elif isinstance(leaf, np.ndarray):
            # An enclosing tape sees the ops on this value, and may save it.
            self.value = value_of(leaf, bool(live_interpreters() and live_tapes()))
            self.kind, self.layout = _ARRAY, layout_of(leaf)
            self.refusal = None if leaf.flags.writeable else READ_ONLY
        else:
            self.value, self.kind = value_of(leaf), kind_of(leaf)
            self.layout = self.refusal = None

    def tensor(self, value: Value) -> Tensor:
        tensor = Tensor(value, self.kind, self.layout)
        if self.refusal is not None:
            tensor._refusal = self.refusal
        if type(value) is np.ndarray:
            tensor._memory = _BORROWED
        return tensor


class FlatCall:
    """One call of a user's function.

    Calling this on one value per input runs the function on tensors over those values. It returns
    the values of the result, then the final values of the inputs that were written to. A transform
    hands it to an interpreter, and gives what comes out to `finish`.
    """

    result: Structure

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        args: Sequence[Tree],
        kwargs: Mapping[str, Tree],
        select: Selector,
        untouched: Collection[Key] = (),
    ) -> None:
        """The arguments whose keys are in `untouched` are passed without being looked into."""
        self.name, self.f, self.args, self.kwargs = name, f, args, kwargs
        self.inputs: list[Input] = []
        self.values: list[Value] = []  # those of the inputs
        self.trees: dict[Key, tuple[list[Any], TreeSpec]] = {}
        self.written: list[int] = []  # positions in `inputs`
        for key, argument in self.arguments() if kwargs else enumerate(args):
            if key not in untouched:
                leaves, _ = self.trees[key] = flatten(argument)
                for position, leaf in enumerate(leaves):
                    if select(key, leaf):
                        self.inputs.append(input := Input(key, position, leaf))
                        self.values.append(input.value)

    def arguments(self) -> list[tuple[Key, Tree]]:
        return [*enumerate(self.args), *self.kwargs.items()]

    def leaf_name(self, key: Key, position: int) -> str:
        """How the function's own code would name a leaf, such as `params['bias']`."""
        return argument_name(self.f, key) + leaf_paths(self.trees[key][1])[position]

    def input_name(self, input: Input) -> str:
        return self.leaf_name(input.key, input.position)

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        args, kwargs = [*self.args], {**self.kwargs}
        tensors: list[Tensor] = []
        containers: dict[Key, list[Any]] = {}  # the leaves of each that holds an input
        for position, input in enumerate(self.inputs):
            tensors.append(tensor := input.tensor(values[position]))
            key = input.key
            if key in containers:
                containers[key][input.position] = tensor
            elif self.trees[key][1] is LEAF and type(key) is int:
                args[key] = tensor
            else:
                containers[key] = self.trees[key][0].copy()
                containers[key][input.position] = tensor
        given: Any
        for key in containers:
            given = args if type(key) is int else kwargs
            given[key] = self.trees[key][1].unflatten(containers[key])
        outs: list[Value] = []
        object_arrays = ObjectArrays.count
        try:
            self.result = self.take_apart(self.f(*args, **kwargs), outs)
        except Exception as error:
            found = clarified(error, self.name, ObjectArrays.count != object_arrays)
            if found is error:
                raise
            raise found from None
        for key in containers:
            given = args if type(key) is int else kwargs
            self._check_container(key, given[key], containers[key])
        self.written = []
        for position, tensor in enumerate(tensors):
            if tensor._generation:
                self.written.append(position)
                outs.append(tensor._read())
        return outs

    def take_apart(self, result: Tree, values: list[Value]) -> Structure:
        return Structure(result, values)

    def _check_container(self, key: Key, tree: Tree, given: list[Any]) -> None:
        leaves, spec = flatten(tree)
        if spec != self.trees[key][1] or not all(map(operator.is_, leaves, given)):
            name = argument_name(self.f, key)
            raise MutationError(
                f"{self.name}: the function adds, removes or replaces an item of its argument "
                f"{name}, which would not reach the caller. Write into the array ({name}[k][...] = "
                f"v), or change a copy of the container and return that."
            )

    def split(self, outs: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        """The values of the result, and those of the inputs that were written to."""
        count = len(outs) - len(self.written)
        return outs[:count], outs[count:]

    def finish(self, outs: Sequence[Value]) -> Tree:
        """Write back to the arguments, and return the result."""
        results, written = self.split(outs)
        result = Exporter(self.values).tree(self.result, results)
        self.write_back(written)
        return result

    def write_back(self, values: Sequence[Value]) -> None:
        """Leave the arguments as the plain call would. If that cannot be done, none is changed.

        Call it last: until then, plain values may still be views of the arguments.
        """
        if not values:
            return
        targets = [self.inputs[i] for i in self.written]
        # Copies, since one argument's new value may be a view of another's old one.
        sources = [Tensor(v if isinstance(v, Tracer) else v.copy()) for v in values]
        for target, source in zip(targets, sources, strict=True):
            self._check_write(target, source)
        for target, source in zip(targets, sources, strict=True):
            target.leaf[...] = source

    def _check_write(self, target: Input, source: Tensor) -> None:
        name = self.input_name(target)
        if type(target.leaf) is Tensor:
            target.leaf._check_writable()
        elif not target.leaf.flags.writeable:
            raise ValueError(f"{self.name}: the function writes to {name}, which is read-only")
        elif _overlaps_itself(target.leaf):
            raise self._overlap_error(name, "itself")
        elif is_traced(source) and not contains_tensor(target.leaf):
            raise MutationError(
                f"{self.name}: the function writes a traced value to {name}, a plain ndarray. Make "
                f"it with np.zeros_like(t), or with `import fxforms.numpy as np`."
            )
        for other in self.inputs:
            if other is not target and _share_memory(target.leaf, other.leaf):
                raise self._overlap_error(name, self.input_name(other))
        for keyword, argument in self.kwargs.items():
            leaves = () if keyword in self.trees else flatten(argument)[0]
            if any(_share_memory(target.leaf, leaf) for leaf in leaves):
                raise self._overlap_error(name, keyword)

    def _overlap_error(self, name: str, other: str) -> MutationError:
        return MutationError(
            f"{self.name}: the function writes to {name}, which shares memory with {other}. Pass "
            f"a copy."
        )


def _overlaps_itself(array: Any) -> bool:
    """Whether two elements may lie in one place, as `as_strided` can arrange."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _share_memory(x: Any, y: Any) -> bool:
    if type(x) is Tensor and type(y) is Tensor:
        return x._overlaps(y)
    return isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.shares_memory(x, y)
