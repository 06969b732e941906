"""Grouping a program's nodes into differentiable regions, around Python calls and control flow."""

import graphlib
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from fxforms.control.call import differentiable
from fxforms.control.cond import cond
from fxforms.control.scan import scan
from fxforms.control.while_loop import while_loop
from fxforms.core.types import is_inexact
from fxforms.ir.program import Atom, Node, Program, Var
from fxforms.ir.structure import all_nodes, with_fresh_variables


def _is_boundary(node: Node) -> bool:
    """Whether `node` stays outside every region: it has side effects, or holds control flow."""
    nodes = [node, *(inner for _, held in node.subprograms() for inner in all_nodes(held))]
    return node.has_side_effects or any(n.primitive in (cond, scan, while_loop) for n in nodes)


class _Groups:
    """Disjoint sets of nodes, each named by its first position, and the edges between them."""

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._parent = list(range(len(nodes)))
        producers = {var: i for i, node in enumerate(nodes) for var in node.outputs}
        self.before = [
            {producers[a] for a in node.inputs if isinstance(a, Var) and a in producers}
            for node in nodes
        ]
        ordered = [i for i, node in enumerate(nodes) if node.has_side_effects]
        for first, second in itertools.pairwise(ordered):
            self.before[second].add(first)

    def find(self, i: int) -> int:
        while (parent := self._parent[i]) != i:
            self._parent[i] = self._parent[parent]
            i = parent
        return i

    def merge(self, i: int, j: int) -> None:
        kept, gone = sorted((self.find(i), self.find(j)))
        if kept != gone:
            self._parent[gone] = kept
            self.before[kept] |= self.before[gone]

    def sources(self, group: int) -> set[int]:
        found = self.before[group] = set(map(self.find, self.before[group])) - {group}
        return found

    def has_detour(self, start: int, end: int) -> bool:
        """Whether a path leads from one group to the other through a third."""
        seen = self.sources(end) - {start}
        pending = list(seen)
        while pending:
            new = self.sources(pending.pop()) - seen
            if start in new:
                return True
            seen |= new
            pending += new
        return False


def _grouped(program: Program, boundary: list[bool]) -> _Groups:
    groups = _Groups(program.nodes)
    depths: list[int] = []  # how many boundary nodes lie on the way to each
    sharing: dict[Var, dict[int, int]] = defaultdict(dict)  # a user of the value at each depth
    for i, node in enumerate(program.nodes):
        depths.append(max((depths[j] + boundary[j] for j in groups.before[i]), default=0))
        # Depth never falls along a path, so at one depth merging cannot make a cycle.
        for atom in () if boundary[i] else (*node.inputs, *node.outputs):
            if isinstance(atom, Var):
                groups.merge(i, sharing[atom].setdefault(depths[i], i))
    merging = True
    while merging:
        merging = False
        pairs = (itertools.combinations(users.values(), 2) for users in sharing.values())
        for pair in itertools.chain.from_iterable(pairs):
            i, j = map(groups.find, pair)
            if i != j and not groups.has_detour(i, j) and not groups.has_detour(j, i):
                groups.merge(i, j)
                merging = True
    return groups


def _in_running_order(groups: _Groups, names: Iterable[int]) -> Iterator[int]:
    """The groups, each after its sources, and otherwise in the order of the program."""
    sorter = graphlib.TopologicalSorter({group: groups.sources(group) for group in names})
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for group in sorter.get_ready():
            heapq.heappush(ready, group)
        yield (group := heapq.heappop(ready))
        sorter.done(group)


def _carrying_derivatives(program: Program) -> set[Node]:
    """The nodes on a path of floating-point values that starts at an input."""
    varied: set[Atom] = set(filter(is_inexact, program.inputs))
    reached = []
    for node in program.nodes:
        if node.primitive.vjp is not None and not varied.isdisjoint(node.inputs):
            reached.append(node)
            varied.update(filter(is_inexact, node.outputs))
    useful, found = set(program.outputs), set()
    for node in reversed(reached):
        if node.has_side_effects or any(v in useful and v in varied for v in node.outputs):
            found.add(node)
            useful.update(node.inputs)
    return found


def slice_regions(program: Program) -> Program:
    """`program` with each maximal connected region replaced by one `differentiable` node."""
    boundary = [*map(_is_boundary, program.nodes)]
    groups = _grouped(program, boundary)
    members: dict[int, list[Node]] = defaultdict(list)
    readers: dict[Atom, set[int]] = defaultdict(set, {atom: {-1} for atom in program.outputs})
    for i, node in enumerate(program.nodes):
        members[groups.find(i)].append(node)
        for atom in node.inputs:
            readers[atom].add(groups.find(i))
    active, nodes = _carrying_derivatives(program), []
    for group in _in_running_order(groups, members):
        inside = members[group]
        if boundary[group] or active.isdisjoint(inside):
            nodes += inside
            continue
        made = dict.fromkeys(var for node in inside for var in node.outputs)
        read = dict.fromkeys(atom for node in inside for atom in node.inputs)
        inputs = tuple(atom for atom in read if isinstance(atom, Var) and atom not in made)
        outputs = tuple(var for var in made if readers[var] - {group})
        region = with_fresh_variables(Program(inputs, tuple(inside), outputs))
        nodes.append(Node(differentiable, inputs, {"program": region}, outputs))
    return Program(program.inputs, tuple(nodes), program.outputs)
