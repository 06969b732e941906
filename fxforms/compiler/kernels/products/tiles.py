"""The micro-kernel: one tile of a product, summed in registers.

It finds rows through tables of byte offsets, so one function serves operands of every layout.
"""

from fxforms.compiler.kernels.products import instructions as ins
from fxforms.compiler.llvm.builder import Function, Module, Reg
from fxforms.compiler.llvm.target import Target

_MOST_ROWS = 8  # each needs a general register for its address


def tallest_tile(target: Target, vectors: int) -> int:
    """The most rows whose sums fit in registers beside one row of `b` and an element of `a`."""
    spare = 1 if target.has_fma else 2
    return min(_MOST_ROWS, (target.vector_registers - vectors - spare) // vectors)


def tile_cycles(height: int, vectors: int, depth: int) -> float:
    """A core does two loads and two multiply-adds a cycle, and a sum waits four for the last."""
    step = max(height * vectors / 2, (height + vectors + 2) / 2, 4)
    return depth * (step + vectors / 8) + 20 + height * (vectors + 2)


def tile_function(module: Module, itemsize: int, height: int, width: int) -> Function:
    """`tile(a, a_rows, a_steps, b, b_step, c, c_rows, rows, depth, accumulate)` sets or adds to

        c[c_rows[i]][j] the sum over k < depth of a[a_rows[i] + a_steps[k]] * b[k * b_step][j]

    for `i < min(rows, height)` and `j < width`.
    """
    key = "tile", itemsize, height, width
    return module.once(key, lambda: _build(module, itemsize, height, width))


def _build(module: Module, itemsize: int, height: int, width: int) -> Function:
    parameters = ["ptr", "ptr", "ptr", "ptr", "i64", "ptr", "ptr", "i64", "i64", "i1"]
    f = module.function(f"tile{height}x{width}", "void", parameters, attributes="noinline nounwind")
    a, a_rows, a_steps, b, b_step, c, c_rows, rows, depth, accumulate = f.args
    lanes = module.target.vector_bytes // itemsize
    element, type = ins.ELEMENTS[itemsize], ins.vector_of(itemsize, lanes)
    columns = [(j, ins.first_lanes(f, width - j, lanes)) for j in range(0, width, lanes)]

    def row_pointers(base: Reg, table: Reg) -> list[Reg]:
        # Rows past the end repeat the last one, so a short tile needs no code of its own.
        last = ins.minus(f, rows, 1)
        picks = [i and ins.least(f, last, i) for i in range(height)]
        return [ins.advance(f, base, ins.entry(f, table, i)) for i in picks]

    left = row_pointers(a, a_rows)
    zeros = [Reg(type, "zeroinitializer")] * (height * len(columns))
    with f.loop(0, depth, carried=[b, *zeros]) as (k, state):
        line, step = state[0], ins.entry(f, a_steps, k)
        right = [ins.load(f, type, ins.advance(f, line, j, element), mask) for j, mask in columns]
        sums = iter(state[1:])
        state[:] = [ins.advance(f, line, b_step)]
        for row in left:
            factor = ins.splat(f, ins.load(f, element, ins.advance(f, row, step)), lanes)
            state += [ins.multiply_add(f, factor, part, next(sums)) for part in right]

    places = [
        (ins.advance(f, row, j, element), mask)
        for row in row_pointers(c, c_rows)
        for j, mask in columns
    ]
    before = f.block
    with f.when(accumulate):  # every load comes before any store, because rows may repeat
        added = [
            f.binary("fadd", total, ins.load(f, type, *place))
            for total, place in zip(state[1:], places, strict=True)
        ]
        inside = f.block
    totals = [
        f.op(type, f"phi {type} [{old.name}, %{before}], [{new.name}, %{inside}]")
        for old, new in zip(state[1:], added, strict=True)
    ]
    for total, place in zip(totals, places, strict=True):
        ins.store(f, total, *place)
    f.do("ret void")
    return f
