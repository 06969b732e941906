"""A program as a list of lines, each of which names its results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.programs.arrays import LAYOUTS


@dataclass(frozen=True)
class Input:
    """An argument of a program. `draw(rng)` gives other values that would do as well."""

    values: np.ndarray
    draw: Callable
    layout: str = "C"

    def array(self):
        """A new array each time, since a program may write to it."""
        layout = LAYOUTS[self.layout]
        return layout.view(layout.store(self.values))

    def __str__(self):
        return f"{self.values.dtype}{list(self.values.shape)}, {self.layout}"


@dataclass(frozen=True)
class Line:
    """`function` takes the operands' values, and gives a list with one value for each result."""

    text: str
    function: Callable
    operands: tuple
    results: tuple

    def run(self, values):
        outs = self.function(*(values[name] for name in self.operands))
        values.update(zip(self.results, outs, strict=True))

    def __str__(self):
        return f"{', '.join(self.results) or '_'} = ({', '.join(self.operands)}) -> {self.text}"


def run(lines, values):
    """The values by name, with those that the lines make added."""
    for line in lines:
        line.run(values)
    return values


@dataclass(frozen=True)
class Listing:
    """Call it with one array for each input."""

    inputs: dict
    lines: tuple
    outputs: tuple

    def __call__(self, *arrays):
        values = run(self.lines, dict(zip(self.inputs, arrays, strict=True)))
        return [values[name] for name in self.outputs]

    def without(self, dropped):
        """Without one line or output, and the lines that need it. What those read is output."""
        known, lines = set(self.inputs), []
        outputs = [name for name in self.outputs if name != dropped]
        for line in self.lines:
            if line is not dropped and known.issuperset(line.operands):
                known.update(line.results)
                lines.append(line)
            elif set(line.results) & set(self.outputs):
                outputs += [name for name in line.operands if name not in self.inputs]
        outputs = tuple(dict.fromkeys(name for name in outputs if name in known))
        read = {*outputs, *(name for line in lines for name in line.operands)}
        inputs = {name: given for name, given in self.inputs.items() if name in read}
        return replace(self, inputs=inputs, lines=tuple(lines), outputs=outputs)

    def __str__(self):
        inputs = [f"{name}: {given}" for name, given in self.inputs.items()]
        return "\n".join([*inputs, *map(str, self.lines), f"return {', '.join(self.outputs)}"])
