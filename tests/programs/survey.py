"""What each row of the sample table runs, and how its cost grows. Both are found by tracing it."""

import functools
import math
from typing import NamedTuple

import numpy as np

import fxforms as fx
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.structure import all_nodes
from tests.samples import all_samples

ROWS = all_samples()
_PROBED_SIZE = 5
_MOST_UNROLLED = 7  # the size of a letter that a Python loop or a `scan` runs over
_MOST_STRUCTURED = 33  # that of a matrix that is built by factorising, or of a dynamic row


def traced(f, arrays):
    return fx.make_fx(f)(*arrays)._program


def live_nodes(f, arrays):
    """The nodes that the results depend on, those inside loops and branches included."""
    return list(all_nodes(remove_dead_code(traced(f, arrays))))


def example_arguments(row, **sizes):
    rng = np.random.default_rng(0)
    sizes = dict.fromkeys(row.letters, _PROBED_SIZE) | sizes
    return [np.asarray(arg.make(rng, sizes, np.float64)) for arg in row.args]


@functools.cache
def nodes_of(row, **sizes):
    return [] if row.dynamic else list(all_nodes(traced(row.f, example_arguments(row, **sizes))))


def is_elementwise(row):
    """Whether its operands can have any shapes that broadcast together."""
    nodes = nodes_of(row)
    pointwise = all(node.primitive.family == "elementwise" for node in nodes)
    return bool(nodes) and pointwise and all(arg.bounds for arg in row.args) and not row.writes


class Growth(NamedTuple):
    """How a row's cost depends on one letter."""

    power: int  # its arrays grow as this power of the size
    limit: float  # the most that the size can be


def _steps(nodes):
    return sum(node.params.get("length", 1) for node in nodes)


@functools.cache
def growth(row, letter):
    usual, doubled = nodes_of(row), nodes_of(row, **{letter: 2 * _PROBED_SIZE})
    sizes = [
        sorted(var.type.size for n in nodes for var in n.outputs) for nodes in (usual, doubled)
    ]
    ratios = [after / max(before, 1) for before, after in zip(*sizes, strict=False)]
    power = max(round(math.log2(max([*ratios, 2]))), *(a.shape.count(letter) for a in row.args))
    if _steps(doubled) > _steps(usual):
        return Growth(power, _MOST_UNROLLED)
    structured = any(letter in arg.shape and not arg.bounds for arg in row.args)
    return Growth(power, _MOST_STRUCTURED if structured or row.dynamic else math.inf)


def is_affordable(row, sizes, elements):
    """Whether at these sizes the row unrolls little, and its arrays have at most `elements`."""
    growths = [(size, growth(row, letter)) for letter, size in sizes.items()]
    within_limits = all(size <= limit for size, (_, limit) in growths)
    return within_limits and math.prod(size**power for size, (power, _) in growths) <= elements
