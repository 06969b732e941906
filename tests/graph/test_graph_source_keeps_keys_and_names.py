import dataclasses
import enum
import re
from collections import OrderedDict, namedtuple

import numpy as np
import optree
import pytest

import fxforms as fx
from tests.graph.test_graphs_print_and_rewrite import from_source

Colour = enum.Enum("Colour", "RED BLUE")
Level = enum.IntEnum("Level", "LOW HIGH")
Word = enum.StrEnum("Word", {"PLAIN": "plain", "SPACED": "two words"})
Accented = namedtuple("Accented", "é")


@dataclasses.dataclass
class Unnamed:
    item: object


optree.register_pytree_node(
    Unnamed, lambda u: ([u.item], None), lambda _, items: Unnamed(*items), namespace="fxforms"
)


@pytest.mark.parametrize(
    "keys",
    [
        Colour,
        Level,
        Word,
        (object(), object()),
        (float("nan"), float("nan")),
        (np.float32("nan"), complex("nan")),
        ((1, float("nan")), (1, float("nan"))),
        ("\0", "\ud800"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("mapping", [dict, OrderedDict])
@pytest.mark.parametrize("wrap", [lambda a: [a], Accented, Unnamed])
def test_the_source_reads_and_returns_each_key(keys, mapping, wrap):
    first, second = keys

    def f(d):
        (a,), (b,) = fx.tree_leaves(d[first]), fx.tree_leaves(d[second])
        return mapping({first: a - b, second: b})

    graph = fx.make_fx(f)(mapping({first: wrap(0.0), second: wrap(0.0)}))
    reordered = mapping({second: wrap(1.0), first: wrap(8.0)})
    assert from_source(graph)(reordered) == graph(reordered) == {first: 7, second: 1}


NAMES = ["__debug__", "a\0b", "\ud800", "\x1b\x0c\u2028", "None", "", "ﬁ", "constants", *Word]


@pytest.mark.parametrize("name", [*NAMES, pytest.param("x" * 20000, id="long")])
def test_any_name_gives_source_that_runs_and_dot_that_is_text(name):
    def f(d, **kwargs):
        return {name: fx.opaque(negated)(d[name]) + kwargs[name]}

    def negated(a):
        return -a

    f.__name__ = negated.__name__ = name
    graph = fx.make_fx(f)({name: 1.0}, **{name: 1.0})
    assert from_source(graph)({name: 2.0}, **{name: 5.0}) == {name: 3}
    assert all(line.isprintable() and len(line) < 16384 for line in graph.to_dot().split("\n"))
    assert re.fullmatch(r"[\w\s\[\]{}=;,>-]*", re.sub(r'"(\\.|[^"\\])*"', "", graph.to_dot()))
