"""Passes that make one large contraction of many small ones, as an unrolled loop leaves them."""

import functools
import string
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from fxforms import ops
from fxforms.core.levels import PRIMITIVES
from fxforms.ir.passes import in_subprograms
from fxforms.ir.program import Atom, Node, Program, Var, make_node
from fxforms.ir.simplify import simplify

_LEAST_SIZE = 4096
_LEAST_TERMS = 3
# Merged operands and results are all alive at once.
_MOST_MERGED_BYTES = 8 << 20
_VIEWS = ("take_slice", "reshape", "transpose", "split")


def merge_contractions(program: Program) -> Program:
    merged = _merge(program)
    return program if merged is program else simplify(merged)


def _merge(program: Program) -> Program:
    nodes = [in_subprograms(node, _merge) if node.params else node for node in program.nodes]
    if sum(map(_is_worth_merging, nodes)) >= _LEAST_TERMS:
        nodes = _merge_sharing(_merge_summed(nodes, program.outputs))
    pairs = zip(nodes, program.nodes, strict=False)
    same = len(nodes) == len(program.nodes) and all(
        new.primitive is old.primitive and new.params == old.params for new, old in pairs
    )
    return program if same else Program(program.inputs, tuple(nodes), program.outputs)


def _is_worth_merging(node: Node) -> bool:
    if node.op != "contract" or node.outputs[0].dtype.char not in "fd":
        return False
    sizes = [atom.type.size for atom in (*node.inputs, *node.outputs)]
    return min(sizes) > 0 and max(sizes) >= _LEAST_SIZE


def _kind(node: Node) -> Hashable:
    return node.params["subscripts"], *(atom.type for atom in node.inputs)


def _batches(nodes: Sequence[Node], bytes_each: int) -> list[Sequence[Node]]:
    size = max(_MOST_MERGED_BYTES // bytes_each, 1)
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def emit(self, op: str, *inputs: Atom, **params: object) -> Var:
        self.nodes.append(make_node(PRIMITIVES[op], inputs, params))
        return self.nodes[-1].outputs[0]

    def name_last(self, *outputs: Var) -> None:
        """Make these the results of the last node."""
        last = self.nodes.pop()
        self.nodes.append(Node(last.primitive, last.inputs, last.params, outputs))


def _merge_summed(nodes: Sequence[Node], outputs: Sequence[Atom]) -> list[Node]:
    """`a @ b + c @ d + ...` is one contraction of joined operands. That saves a pass over the
    result for each term, which pays when the result is larger than the operands."""
    uses = Counter([*outputs, *(atom for node in nodes for atom in node.inputs)])
    sources = {node.outputs[0]: node for node in nodes if node.op in ("add", "contract")}

    def private_source(atom: Atom, user: Node) -> Node | None:
        is_private = isinstance(atom, Var) and uses[atom] == 1 and atom.type == user.outputs[0].type
        return sources.get(atom) if is_private and isinstance(atom, Var) else None

    inner = {private_source(a, node) for node in nodes if node.op == "add" for a in node.inputs}
    writer = _Writer()
    for node in nodes:
        writer.nodes.append(node)
        if node.op != "add" or node in inner:
            continue
        groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
        terms: list[Atom] = []
        pending = list(node.inputs[::-1])
        while pending:
            source = private_source(atom := pending.pop(), node)
            if source and source.op == "add":
                pending += source.inputs[::-1]
            elif (
                source and _is_worth_merging(source) and _operand_bytes(source) <= atom.type.nbytes
            ):
                groups[_kind(source)].append(source)
            else:
                terms.append(atom)
        if all(len(group) < _LEAST_TERMS for group in groups.values()):
            continue
        writer.nodes.pop()
        for group in groups.values():
            batches = _batches(group, _operand_bytes(group[0]))
            terms += [_sum_as_one(writer, batch) for batch in batches]
        writer.emit(
            "reshape",
            functools.reduce(functools.partial(writer.emit, "add"), terms),
            shape=node.outputs[0].shape,
        )
        writer.name_last(*node.outputs)
    return writer.nodes


def _operand_bytes(node: Node) -> int:
    return sum(atom.type.nbytes for atom in node.inputs)


def _sum_as_one(writer: _Writer, terms: Sequence[Node]) -> Atom:
    *operands, out = ops.parse_subscripts(terms[0].params["subscripts"])
    summed = [label for label in operands[0] if label not in out]
    label = summed[0] if summed else next(c for c in string.ascii_letters if c not in out)
    joined = []
    for side, labels in enumerate(operands):
        parts = [term.inputs[side] for term in terms]
        if not summed:
            axis = max(len(labels) - 1, 0)
            operands[side] = labels[:axis] + label + labels[axis:]
            shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
            parts = [writer.emit("reshape", part, shape=shape) for part in parts]
        joined.append(writer.emit("concatenate", *parts, axis=operands[side].index(label)))
    return writer.emit("contract", *joined, subscripts=f"{operands[0]},{operands[1]}->{out}")


def _free_label(node: Node, side: int) -> str | None:
    """The result's first label, if only this operand has it: along it, parts are contiguous."""
    *operands, out = ops.parse_subscripts(node.params["subscripts"])
    return out[0] if out and out[0] not in operands[1 - side] else None


def _merge_sharing(nodes: Sequence[Node]) -> list[Node]:
    """`a @ w, b @ w, ...` is one contraction, which reads `w` once. It stands where the first one
    stood, so each later operand must be ready by then, or be a view of something that is."""
    views = {var: node for node in nodes if node.op in _VIEWS for var in node.outputs}
    ready_at: dict[Atom, int] = {}
    groups: dict[Hashable, tuple[int, list[Node]]] = {}
    led_by: dict[Node, tuple[int, list[Node]]] = {}
    for position, node in enumerate(nodes):
        ready = ready_at.get(node.inputs[0], -1) if node.op in _VIEWS else position
        ready_at.update(dict.fromkeys(node.outputs, ready))
        if not _is_worth_merging(node):
            continue
        side = int(node.inputs[0].type.size > node.inputs[1].type.size)
        own, shared = node.inputs[side], node.inputs[1 - side]
        if shared.type.size < 2 * node.outputs[0].type.size or not _free_label(node, side):
            continue
        start, members = groups.get(key := (shared, _kind(node)), (-1, []))
        size = (len(members) + 1) * (own.type.nbytes + node.outputs[0].type.nbytes)
        if ready_at.get(own, -1) >= start or size > _MOST_MERGED_BYTES:
            groups[key] = position, (members := [])
            led_by[node] = side, members
        members.append(node)

    writer = _Writer()
    done: set[Node] = set()
    for node in nodes:
        side, members = led_by.get(node, (0, []))
        if len(members) >= _LEAST_TERMS:
            for member in members:
                early, atom = [], member.inputs[side]
                while isinstance(atom, Var) and (view := views.get(atom)) and view not in done:
                    early.append(view)
                    atom = view.inputs[0]
                writer.nodes += reversed(early)
                done.update(early)
            _contract_together(writer, members, side)
            done.update(members)
        elif node not in done:
            writer.nodes.append(node)
            done.add(node)
    return writer.nodes


def _contract_together(writer: _Writer, members: Sequence[Node], side: int) -> None:
    first = members[0]
    *labels, out = ops.parse_subscripts(first.params["subscripts"])
    operands = list(first.inputs)
    parts = [member.inputs[side] for member in members]
    operands[side] = writer.emit("concatenate", *parts, axis=labels[side].index(out[0]))
    product = writer.emit("contract", *operands, **first.params)
    writer.emit("split", product, sizes=first.outputs[0].shape[:1] * len(members), axis=0)
    writer.name_last(*(member.outputs[0] for member in members))
