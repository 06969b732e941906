"""An array seen as a weighted product of two factors, whose axes have labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fxforms.core.primitive import AnyPrimitive
from fxforms.ir.program import Atom
from fxforms.ir.rewriter import Rewriter


class Factor(NamedTuple):
    value: Atom
    labels: str


class LazyProduct(NamedTuple):
    """An array seen as a contraction, which is then multiplied or divided by each weight in turn.

    Each of its axes is a run of labels, merged by a reshape.
    """

    x: Factor
    y: Factor
    axes: Sequence[str]
    weights: tuple[tuple[AnyPrimitive, Factor], ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        pairs = zip(
            self.x.labels + self.y.labels, self.x.value.shape + self.y.value.shape, strict=True
        )
        return dict(pairs)

    @property
    def is_outer(self) -> bool:
        return len("".join(self.axes)) == len(self.sizes)

    def factor_for(self, weight: Factor) -> Factor | None:
        """The smaller factor that has all of the weight's axes."""
        fitting = [f for f in (self.x, self.y) if not without(weight.labels, f.labels)]
        return min(fitting, key=lambda factor: factor.value.type.size, default=None)

    def labels_of(self, axes: Iterable[int]) -> str:
        return "".join(self.axes[axis] for axis in axes)


def only(labels: Iterable[str], among: str) -> str:
    return "".join(label for label in labels if label in among)


def without(labels: Iterable[str], dropped: str) -> str:
    return "".join(label for label in labels if label not in dropped)


def aligned(r: Rewriter, factor: Factor, labels: str) -> Atom:
    """The factor, arranged to broadcast against an array with these labels."""
    value, own = factor
    sizes = dict(zip(own, value.shape, strict=True))
    ordered = r.transpose(value, [own.index(label) for label in only(labels, own)])
    return r.reshape(ordered, [sizes.get(label, 1) for label in labels])
