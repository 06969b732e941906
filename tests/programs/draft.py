"""A program that is being drawn. Each line runs at once on plain arrays, to guide the next."""

import contextlib
import itertools
import warnings
from dataclasses import dataclass

import numpy as np

import fxforms as fx
import fxforms.numpy as fnp
from tests.programs import arrays
from tests.programs.arrays import LAYOUTS, pick
from tests.programs.listing import Input, Line, Listing, run

_LARGEST_VALUE = 1e4


@dataclass(frozen=True)
class Style:
    """What holds throughout one program."""

    precisions: tuple  # the floating dtypes that it draws from
    elements: int  # about the most in one array
    nodes: int  # about the most ops in all
    differentiated: bool  # if not, values may lie on kinks, be NaN, and have any dtype
    dynamic: bool  # whether it may hold rows that `vmap` and `jit` refuse


class Rejected(Exception):
    """A step that NumPy refuses, or whose results would spoil those of later steps."""


class OutsideDomain(Exception):
    """The plain call raises for some sample of a batch."""


@contextlib.contextmanager
def unless_refused():
    """Ends the block quietly at the refusals that a valid program may meet."""
    try:
        yield
    except OutsideDomain:
        pass
    except fx.TransformError as error:
        if "layout" not in str(error):
            raise


class Draft:
    def __init__(self, rng, style):
        self.rng, self.style = rng, style
        self.inputs, self.lines, self.rows = {}, [], []
        self.values = {}  # by name
        self.pool = []  # the names that later steps may read
        self.depth = 0  # how many bodies of control flow are open
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        return pick(self.rng, options)

    def recent(self):
        return self.pick(self.pool[-3:] if self.chance(0.7) else self.pool)

    def name(self, value, prefix="v"):
        name = f"{prefix}{next(self._numbers)}"
        self.values[name] = value
        return name

    def emit(self, text, function, *operands):
        """Add a line whose function gives a list, and give the names of its results."""
        try:
            with warnings.catch_warnings(action="error"), np.errstate(under="ignore"):
                outs = function(*(self.values[name] for name in operands))
        except (ArithmeticError, IndexError, TypeError, ValueError, Warning) as error:
            raise Rejected(f"{text}: {error!r}") from error
        names = tuple(map(self.name, outs))
        types = ", ".join(f"{np.result_type(out)}{list(np.shape(out))}" for out in outs)
        self.lines.append(Line(f"{text}  # {types}", function, operands, names))
        return names

    def apply(self, text, function, *operands):
        """As `emit`, for a function with one result."""
        return self.emit(text, lambda *xs: [function(*xs)], *operands)[0]

    def tensor(self, draw):
        """A new input. Its layout is either the caller's, or that of a view inside the program."""
        values = draw(self.rng)
        layout = arrays.draw_layout(self.rng, values.shape)
        store, view = LAYOUTS[layout]
        if layout != "C" and self.chance(0.7):
            stored = self._input(Input(store(values), lambda rng: store(draw(rng))))
            return self.apply(f"view as {layout}", view, stored)
        return self._input(Input(values, draw, layout))

    def _input(self, given):
        name = self.name(given.array(), "x")
        self.inputs[name] = given
        return name

    def constant(self, values):
        return self.apply(f"constant {values.ravel()[:3]}", lambda: fnp.array(values))

    def offer(self, names, strict=True):
        """Put results in the pool. Unless `strict`, those that don't belong there are left out."""
        for name in names:
            x = self.values[name]
            sizes = np.abs(x) if x.dtype.kind in "fc" else np.zeros(0)
            modest = not np.any(sizes > _LARGEST_VALUE) and x.size <= 20 * self.style.elements
            if modest and not (self.style.differentiated and np.isnan(sizes).any()):
                self.pool += [name] * (x.size > 0 and x.ndim <= 5)
            elif strict:
                raise Rejected("a result is huge or NaN")

    def attempt(self, step, *args):
        """Whether `step(draft, *args)` was accepted. If not, it leaves nothing behind."""
        before = dict(self.inputs), self.lines[:], self.rows[:], self.pool[:], self.depth
        with unless_refused(), contextlib.suppress(Rejected):
            step(self, *args)
            return True
        self.inputs, self.lines, self.rows, self.pool, self.depth = before
        if not self.depth:  # it may have written before it failed
            self.values = run(self.lines, {k: x.array() for k, x in self.inputs.items()})
        return False

    def listing(self, shown):
        """The program. Unless `shown`, what a line reads is seldom returned, so that lines fuse."""
        read = {name for line in self.lines for name in line.operands} - set(shown)
        made = [name for line in self.lines for name in line.results]
        outputs = [n for n in made if n not in read or (n in self.pool and self.chance(0.15))]
        return Listing(self.inputs, tuple(self.lines), tuple(outputs))
