"""Grouping a program's nodes into differentiable regions, around Python calls and control flow."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable

from fxforms.control.call import differentiable
from fxforms.core.types import is_inexact
from fxforms.ir.program import Atom, Node, Program, Var
from fxforms.ir.structure import all_nodes, renamed

_CONTROL_FLOW = ("cond", "scan", "while_loop")


def _stands_apart(node: Node) -> bool:
    inner = (inner for _, held in node.subprograms() for inner in all_nodes(held))
    return node.has_side_effects or any(
        n.op in _CONTROL_FLOW for n in itertools.chain([node], inner)
    )


class _Groups:
    """Disjoint sets of nodes, each named by its first position, and the edges between them."""

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._parent = list(range(len(nodes)))
        producers = {var: i for i, node in enumerate(nodes) for var in node.outputs}
        self.before = [
            {producers[a] for a in node.inputs if isinstance(a, Var) and a in producers}
            for node in nodes
        ]
        for first, second in itertools.pairwise(
            i for i, n in enumerate(nodes) if n.has_side_effects
        ):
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


def _grouped(program: Program, apart: list[bool]) -> _Groups:
    groups = _Groups(program.nodes)
    stages: list[int] = []  # how many nodes that stand apart lie on the way to each
    sharing: dict[Var, dict[int, int]] = defaultdict(dict)  # a user of the value in each stage
    for i, node in enumerate(program.nodes):
        stages.append(max((stages[j] + apart[j] for j in groups.before[i]), default=0))
        # No path leaves a stage and comes back, so within one, merging cannot make a cycle.
        for atom in () if apart[i] else (*node.inputs, *node.outputs):
            if isinstance(atom, Var):
                groups.merge(i, sharing[atom].setdefault(stages[i], i))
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


def _in_running_order(groups: _Groups, names: Iterable[int]) -> list[int]:
    waiting = {group: set(groups.sources(group)) for group in names}
    followers = defaultdict(list)
    for group, sources in waiting.items():
        for source in sources:
            followers[source].append(group)
    ready, order = sorted(group for group, sources in waiting.items() if not sources), []
    while ready:
        order.append(group := heapq.heappop(ready))
        for follower in followers[group]:
            waiting[follower].remove(group)
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return order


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
    apart = [*map(_stands_apart, program.nodes)]
    groups = _grouped(program, apart)
    members: dict[int, list[Node]] = defaultdict(list)
    readers: dict[Atom, set[int]] = defaultdict(set, {atom: {-1} for atom in program.outputs})
    for i, node in enumerate(program.nodes):
        members[groups.find(i)].append(node)
        for atom in node.inputs:
            readers[atom].add(groups.find(i))
    active, nodes = _carrying_derivatives(program), []
    for group in _in_running_order(groups, members):
        inside = members[group]
        if apart[group] or active.isdisjoint(inside):
            nodes += inside
            continue
        made = dict.fromkeys(var for node in inside for var in node.outputs)
        read = dict.fromkeys(atom for node in inside for atom in node.inputs)
        inputs = tuple(atom for atom in read if isinstance(atom, Var) and atom not in made)
        outputs = tuple(var for var in made if readers[var] - {group})
        region = renamed(Program(inputs, tuple(inside), outputs))
        nodes.append(Node(differentiable, inputs, {"program": region}, outputs))
    return Program(program.inputs, tuple(nodes), program.outputs)
