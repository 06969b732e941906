"""Drawing a program. Each step runs at once on plain arrays, so the next knows what it can use."""

import collections
import itertools
import math
import textwrap
import warnings
from dataclasses import dataclass

import numpy as np

import fxforms as fx
import fxforms.numpy as fnp
from tests.programs import arrays, feeding, survey
from tests.programs.arrays import LAYOUTS, pick
from tests.programs.control import CONTROL
from tests.programs.listing import Input, Line, Listing, run
from tests.programs.views_and_writes import VIEWS, WRITES
from tests.samples import real

_LARGEST_VALUE = 1e4
_ATTEMPTS = 4
# A file of the table is drawn first, and then a row of it. These files' rows fuse with others.
_FILE_WEIGHTS = {"elementwise": 6, "reductions": 5, "products": 2, "indexing": 2}
_FILES = collections.defaultdict(list)
for _name, _row in survey.ROWS.items():
    _FILES[_name.partition("-")[0]].append(_row)
_NAMES = {row: name for name, row in survey.ROWS.items()}


@dataclass(frozen=True)
class Style:
    """What holds throughout one program."""

    precisions: tuple  # the floating dtypes that it draws from
    elements: int  # about the most in one array
    nodes: int  # about the most ops in all
    derivatives: int  # how many will be taken. With none, values may lie on kinks and be NaN
    dynamic: bool  # whether it may hold rows that `vmap` and `jit` refuse


class Rejected(Exception):
    """A step that NumPy refuses, or whose results would spoil those of later steps."""


def as_tensor(x):
    """Inside a transform a plain array can't be indexed by a tensor, or be assigned one."""
    return x if isinstance(x, fx.Tensor) or not _is_in_transform() else fnp.array(x)


def _is_in_transform():
    return isinstance(fnp.zeros(()), fx.Tensor)


class Generator:
    def __init__(self, rng, style):
        self.rng, self.style = rng, style
        self.inputs, self.lines, self.rows = {}, [], []
        self.values = {}  # by name, on plain arrays
        self.pool = []  # the names that later steps may read
        self.depth = 0  # of the bodies of control flow that are being drawn
        self.precision = None  # that of the row being drawn, if it takes only one
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    # Lines

    def emit(self, text, function, *operands):
        """Add a line whose function gives a list, and give the names of its results."""
        try:
            with warnings.catch_warnings(), np.errstate(under="ignore"):
                warnings.simplefilter("error")
                outs = function(*(self.values[name] for name in operands))
        except (ArithmeticError, IndexError, TypeError, ValueError, Warning) as error:
            raise Rejected(f"{text}: {error!r}") from error
        names = tuple(f"v{next(self._numbers)}" for _ in outs)
        types = ", ".join(f"{out.dtype}{list(out.shape)}" for out in outs)
        self.lines.append(Line(f"{text}  # {types}", function, operands, names))
        self.values.update(zip(names, outs, strict=True))
        return names

    def apply(self, text, function, *operands):
        return self.emit(text, lambda *xs: [function(*xs)], *operands)[0]

    def attempt(self, step, *args):
        """Whether the step was accepted. If not, it leaves nothing behind."""
        inputs, kept = dict(self.inputs), (self.lines[:], self.rows[:], self.pool[:], self.depth)
        try:
            step(*args)
        except Rejected:
            self.inputs, (self.lines, self.rows, self.pool, self.depth) = inputs, kept
            if not self.depth:  # it may have written before it failed
                self.values = run(self.lines, {k: x.array() for k, x in inputs.items()})
            return False
        return True

    def offer(self, names, strict=True):
        """Put results in the pool. Unless `strict`, those that don't belong there are left out."""
        for name in names:
            x = self.values[name]
            sizes = np.abs(x) if x.dtype.kind in "fc" else np.zeros(0)
            modest = not np.any(sizes > _LARGEST_VALUE) and x.size <= 20 * self.style.elements
            if modest and not (self.style.derivatives and np.isnan(sizes).any()):
                self.pool += [name] * (x.size > 0 and x.ndim <= 5)
            elif strict:
                raise Rejected("a result is huge or NaN")

    def recent(self):
        return pick(self.rng, self.pool[-3:] if self.chance(0.7) else self.pool)

    # Operands

    def tensor(self, draw):
        """A new input. Its layout is either the caller's, or that of a view inside the program."""
        values, name = draw(self.rng), f"x{next(self._numbers)}"
        layout = arrays.draw_layout(self.rng, values.shape)
        store, view = LAYOUTS[layout]
        is_view = layout != "C" and self.chance(0.7)
        if is_view:
            self.inputs[name] = Input(store(values), lambda rng: store(draw(rng)))
        else:
            self.inputs[name] = Input(values, draw, layout)
        self.values[name] = self.inputs[name].array()
        return self.apply(f"view as {layout}", view, name) if is_view else name

    def constant(self, values):
        text = f"constant {values.ravel()[:3]}"
        return self.apply(text, lambda: fnp.array(values))

    def draw_dtype(self, row, arg, free):
        """A dtype for `arg`. If `free`, it may be of another kind than the row asks for."""
        usual = np.asarray(arg.make(self.rng, dict.fromkeys(row.letters, 2), np.float64)).dtype
        if free and self.chance(0.2):
            exact = [np.dtype(bool), *arrays.INTEGERS]
            return pick(self.rng, exact if self.style.derivatives else arrays.DTYPES)
        if usual.kind in "fc":
            # NumPy's functions promote their operands. A loop or a branch may need them alike.
            mixes = row.reference is row.f
            precision = pick(self.rng, self.style.precisions) if mixes else self.precision
            precision = precision if row.single else np.float64
            return np.result_type(precision, 1j if usual.kind == "c" else 1.0)
        if usual == np.int64 and arg.bounds and self.chance(0.5):
            low, high = arg.bounds
            fitting = [
                t for t in arrays.INTEGERS if np.iinfo(t).min <= low < high < np.iinfo(t).max
            ]
            return pick(self.rng, [usual, *fitting])
        return usual

    def drawing(self, arg, shape, dtype, free):
        """What draws values for `arg`. If `free`, they may be any that the dtype holds."""
        whole_range = free and dtype.kind in "iu" and self.chance(0.5)
        wild = free and dtype.kind == "f" and not self.style.derivatives
        has_nans, has_ties = wild and self.chance(0.2), wild and self.chance(0.2)

        def draw(rng):
            if whole_range:
                return np.asarray(arrays.any_integers(rng, shape, dtype))
            x = np.asarray(arg.fill(rng, shape))
            if dtype.kind in "biu" and x.dtype.kind in "fc":
                x = np.ceil(x.real * 2).astype(int)
            x = (x if dtype.kind == "c" else x.real).astype(dtype)
            x = np.ceil(x) if has_ties else x
            return np.asarray(arrays.with_nans(rng, x) if has_nans else x)

        return draw

    def fresh(self, arg, shape, dtype, free=False):
        """A tensor or a constant, which may be a broadcast of a smaller one."""
        core = arrays.broadcastable(self.rng, shape) if arg.bounds and self.chance(0.15) else shape
        draw = self.drawing(arg, core, dtype, free)
        if self.inputs and self.chance(0.15):
            name = self.constant(draw(self.rng))
        else:
            name = self.tensor(draw)
        if core == shape:
            return name
        return self.apply("broadcast", lambda x: np.broadcast_to(x, shape), name)

    def fed(self, source, ranked, arg, shape, dtype):
        """The value named `source`, made into an operand."""
        if self.values[source].shape != shape:
            source = self.apply("resize", feeding.resizing(self.rng, ranked, shape), source)
        with np.errstate(all="ignore"):
            count, convert = feeding.into_domain(np.asarray(self.values[source]), arg, dtype)
        draw = self.drawing(arg, shape, dtype, free=False)
        spares = [self.tensor(draw) for _ in range(count)]
        return self.apply(f"into {arg.bounds or 'a structured operand'}", convert, source, *spares)

    def ranked(self, source, rank):
        return feeding.with_rank(self.rng, self.values[source].shape, rank)

    def operand(self, arg, shape, dtype, free):
        if self.pool and self.chance(0.35):
            source = self.recent()
            return self.fed(source, self.ranked(source, len(shape)), arg, shape, dtype)
        return self.fresh(arg, shape, dtype, free)

    # Rows

    def draw_size(self):
        if self.style.elements > arrays.LONG_SIZES[0] and self.chance(0.6):
            return pick(self.rng, arrays.LONG_SIZES)
        return pick(self.rng, arrays.SIZES)

    def draw_sizes(self, row, wanted):
        """A size for each letter: the one wanted if that is affordable, or else a drawn one."""
        sizes = dict.fromkeys(row.letters, 1)
        others = [letter for letter in row.letters if letter not in wanted]
        for letter in [*wanted, *map(str, self.rng.permutation(others))]:
            options = [0] * (row.empty and self.chance(0.03)) + [self.draw_size() for _ in range(4)]
            for size in [*wanted.get(letter, ()), *options, 3, 2]:
                if survey.is_affordable(row, sizes | {letter: size}, self.style.elements):
                    sizes[letter] = size
                    break
        return sizes

    def operands_of_elementwise(self, row, source):
        """Any operand may be a broadcast or a number, so long as one has the whole shape."""
        shape = self.values[source].shape if source else self.draw_shape()
        whole, names = self.rng.integers(len(row.args)), []
        for position, arg in enumerate(row.args):
            dtype = self.draw_dtype(row, arg, free=True)
            if position == whole and source:
                names.append(self.fed(source, shape, arg, shape, dtype))
            elif position == whole:
                names.append(self.tensor(self.drawing(arg, shape, dtype, free=True)))
            elif self.chance(0.25):
                names.append(self.number(row, arg, dtype))
            else:
                own = arrays.broadcastable(self.rng, shape) if self.chance(0.3) else shape
                names.append(self.operand(arg, own, dtype, free=True))
        return names

    def draw_shape(self):
        shape = [self.draw_size() for _ in range(pick(self.rng, [1, 1, 2, 2, 3]))]
        while math.prod(shape) > self.style.elements:
            shape[self.rng.integers(len(shape))] = pick(self.rng, arrays.SHORT_SIZES)
        return tuple(shape)

    def number(self, row, arg, dtype):
        low, high = arg.bounds if self.style.derivatives else (-math.inf, math.inf)
        fitting = [x for x in arrays.SPECIAL_NUMBERS if low <= x < high]
        number = pick(self.rng, fitting or [low])
        if isinstance(row.f, np.ufunc) and self.chance(0.5):  # a Python number promotes weakly
            return self.emit_number(number)
        return self.constant(np.array(number).astype(dtype))

    def emit_number(self, number):
        name = f"v{next(self._numbers)}"
        self.lines.append(Line(repr(number), lambda: [number], (), (name,)))
        self.values[name] = number
        return name

    def operands_of(self, row, source):
        """One operand is made from `source`, and takes its sizes from that as far as it can."""
        fed = self.rng.integers(len(row.args)) if source else None
        wanted = {}
        if source:
            ranked = self.ranked(source, len(row.args[fed].shape))
            pairs = zip(row.args[fed].shape, ranked, strict=False)
            wanted = {
                k: [n] for k, n in pairs if isinstance(k, str) and (n > 1 or self.chance(0.5))
            }
        sizes, names = self.draw_sizes(row, wanted), []
        for position, arg in enumerate(row.args):
            shape = tuple(sizes.get(size, size) for size in arg.shape)
            dtype = self.draw_dtype(row, arg, free=False)
            if position == fed:
                names.append(self.fed(source, ranked, arg, shape, dtype))
            else:
                names.append(self.operand(arg, shape, dtype, free=False))
        return names

    def step_row(self, row):
        source = self.recent() if self.pool else None
        self.precision = pick(self.rng, self.style.precisions)
        if survey.is_elementwise(row):
            operands = self.operands_of_elementwise(row, source)
        else:
            operands = self.operands_of(row, source)
        self.offer(self.call(row, operands))

    def step_plain_row(self, row):
        """The row as the table has it, which can't be refused."""
        sizes = dict.fromkeys(row.letters, 3)
        operands = [
            self.tensor(lambda rng, arg=arg: np.asarray(arg.make(rng, sizes, np.float64)))
            for arg in row.args
        ]
        with np.errstate(all="ignore"):
            self.offer(self.call(row, operands), strict=False)

    def call(self, row, operands):
        for position in row.writes:
            if self.depth or not self.values[operands[position]].flags.writeable:
                operands[position] = self.apply("copy", fnp.copy, operands[position])
        is_array = []

        def function(*xs):
            # Only NumPy's own functions promise a view or a copy, and a layout.
            keep = as_tensor if row.reference is row.f else lambda x: as_tensor(x.copy())
            leaves = fx.tree_leaves(row.f(*xs))
            if not is_array:
                is_array.extend(isinstance(leaf, np.ndarray | np.generic) for leaf in leaves)
            leaves = [keep(leaf) for leaf in itertools.compress(leaves, is_array)]
            return leaves + [xs[position] for position in row.writes]

        self.rows.append(row)
        return self.emit(_NAMES[row], function, *operands)

    def draw_row(self):
        weights = np.array([_FILE_WEIGHTS.get(file, 1) for file in _FILES])
        while True:
            row = pick(self.rng, _FILES[self.rng.choice(list(_FILES), p=weights / weights.sum())])
            if self.style.dynamic or not row.dynamic:
                if self.cost() + len(survey.nodes_of(row)) <= self.style.nodes + 20:
                    return row
                if len(survey.nodes_of(row)) < 4:
                    return row

    def cost(self):
        return sum(len(survey.nodes_of(row)) + 4 for row in self.rows)

    # Other steps

    def step_from(self, steps):
        name, choice = pick(self.rng, list(steps)), int(self.rng.integers(64))

        def function(a, b):
            result = steps[name](a, b, choice)
            return [a if result is None else result]

        self.offer(self.emit(f"{name} {choice}", function, self.recent(), self.recent()))

    def step_control(self):
        kind, start, other = pick(self.rng, CONTROL), self.recent(), self.recent()
        shape, dtype = self.values[start].shape, self.values[start].dtype
        if dtype.kind != "f":
            dtype = np.dtype(pick(self.rng, self.style.precisions))
        start = self.fed(start, shape, real(), shape, dtype)
        lines, carry, result = self.draw_body(start)
        made = {carry, *(name for line in lines for name in line.results)}
        closed_over = [*dict.fromkeys(n for line in lines for n in line.operands if n not in made)]

        def function(x, other, *outer):
            def body(x):
                values = dict(zip(closed_over, map(as_tensor, outer), strict=True))
                return run(lines, values | {carry: x})[result]

            return [as_tensor(out.copy()) for out in kind(body, x.copy(), other)]

        text = "\n".join([f"{kind.__name__} of {carry} -> {result}:", *map(str, lines), ""])
        text = textwrap.indent(text, "    ").lstrip()
        self.offer(self.emit(text, function, start, other, *closed_over))

    def draw_body(self, start):
        """Lines that lead from a carry like `start` to the next one, and the names of the two."""
        outside, pool, example = self.lines, self.pool, self.values[start]
        carry = f"v{next(self._numbers)}"
        self.values[carry] = example.copy()
        self.lines, self.pool = [], [*pool, *[carry] * 3]
        self.depth += 1
        for _ in range(self.rng.integers(1, 3)):
            if self.depth < 2 and self.chance(0.15):
                self.attempt(self.step_control)
            elif not (row := self.draw_row()).dynamic:
                self.attempt(self.step_row, row)
        last = self.pool[-1]
        ranked = self.ranked(last, example.ndim)
        last = self.apply("resize", feeding.resizing(self.rng, ranked, example.shape), last)
        squash = feeding.squashing(np.asarray(self.values[last]), example.dtype)
        result = self.apply("mix", lambda x, y: 0.75 * x + squash(y), carry, last)
        lines, self.lines, self.pool = self.lines, outside, pool
        self.depth -= 1
        return lines, carry, result

    def add_row(self, row):
        accepted = any(self.attempt(self.step_row, row) for _ in range(_ATTEMPTS))
        if not accepted:
            self.step_plain_row(row)

    def add_step(self):
        kind = self.rng.choice(4, p=[0.55, 0.17, 0.18, 0.1]) if self.pool else 0
        for _ in range(_ATTEMPTS):
            if kind == 0:
                accepted = self.attempt(self.step_row, self.draw_row())
            elif kind == 3:
                accepted = self.attempt(self.step_control)
            else:
                accepted = self.attempt(self.step_from, VIEWS if kind == 1 else WRITES)
            if accepted:
                return

    def listing(self):
        """The program. A value that another step reads is seldom returned, so that they fuse."""
        read = {name for line in self.lines for name in line.operands}
        made = [name for line in self.lines for name in line.results]
        outputs = [n for n in made if n not in read or (n in self.pool and self.chance(0.15))]
        return Listing(self.inputs, tuple(self.lines), tuple(outputs))


def draw_program(rng, style, row):
    """A program that holds `row`, and all the rows that it holds."""
    generator = Generator(rng, style)
    for _ in range(rng.integers(3)):
        generator.add_step()
    generator.add_row(row)
    for count in range(rng.integers(2, 9)):
        if count < 1 or generator.cost() < style.nodes:
            generator.add_step()
    return generator.listing(), generator.rows
