"""The geometry of a window that slides over an image, which convolution and pooling share."""

import functools
import itertools
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from fxforms.core.types import Shape


class Slide(NamedTuple):
    """One spatial axis: at position `p`, tap `t` lies on `p * stride + t * dilation - before`.

    Whatever falls outside `range(length)` is padding.
    """

    length: int
    taps: int
    positions: int
    stride: int
    dilation: int
    before: int

    @property
    def reach(self) -> int:
        """The number of elements, padding included, from the first tap to the very last."""
        return (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def inside(self, tap: int) -> range:
        """The positions at which `tap` lies on the image."""
        shift = tap * self.dilation - self.before
        stop = (self.length - 1 - shift) // self.stride + 1
        return range(max(0, -(shift // self.stride)), min(self.positions, stop))

    def restricted(self, positions: slice) -> tuple[slice, "Slide"]:
        """The elements that some consecutive positions meet, and the slide over just those."""
        part = self._replace(positions=positions.stop - positions.start)
        first = positions.start * self.stride - self.before
        elements = range(self.length)[max(first, 0) : max(first + part.reach, 0)]
        part = part._replace(length=len(elements), before=max(-first, 0))
        return slice(elements.start, elements.stop), part


SlidingWindow: TypeAlias = tuple[Slide, ...]  # over the last axes of an array
Padding: TypeAlias = Sequence[int | tuple[int, int]]  # per axis: both sides, or (before, after)
Region: TypeAlias = tuple[EllipsisType | slice, ...]


def image_shape(window: SlidingWindow) -> Shape:
    return tuple(slide.length for slide in window)


def kernel_shape(window: SlidingWindow) -> Shape:
    return tuple(slide.taps for slide in window)


def response_shape(window: SlidingWindow) -> Shape:
    return tuple(slide.positions for slide in window)


def is_padded(window: SlidingWindow) -> bool:
    return any(slide.before or slide.reach > slide.length for slide in window)


def overlaps(window: SlidingWindow) -> bool:
    """Whether the spans of the window at neighbouring positions meet."""
    return any(slide.stride <= (slide.taps - 1) * slide.dilation for slide in window)


def tiles_image(window: SlidingWindow) -> bool:
    """Whether every element lies under exactly one tap."""
    return all(
        (s.stride, s.dilation, s.before, s.length) == (s.taps, 1, 0, s.taps * s.positions)
        for s in window
    )


def padding_pairs(padding: Padding) -> list[tuple[int, int]]:
    return [(pad[0], pad[1]) if isinstance(pad, Sequence) else (pad, pad) for pad in padding]


def make_window(
    name: str,
    image: Shape,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
    ceil_mode: bool = False,
) -> SlidingWindow:
    """The window for a user's arguments. `ceil_mode` keeps a last position that overhangs."""
    for what, values in {"kernel size": kernel, "stride": stride, "dilation": dilation}.items():
        if min(values) < 1:
            raise ValueError(f"{name}: the {what} must be positive, but got {tuple(values)}")
    pairs = padding_pairs(padding)
    if min(map(min, pairs)) < 0:
        raise ValueError(f"{name}: padding must not be negative, but got {tuple(padding)}")
    slides = []
    for length, taps, step, (before, after), gap in zip(
        image, kernel, stride, pairs, dilation, strict=True
    ):
        room = before + length + after - (taps - 1) * gap - 1
        positions = (room + (step - 1) * ceil_mode) // step + 1
        if ceil_mode and (positions - 1) * step >= before + length:
            positions -= 1
        if positions < 1 or length < 1:
            raise ValueError(
                f"{name}: a kernel of size {tuple(kernel)} with dilation {tuple(dilation)} does "
                f"not fit an input of size {image} with padding {tuple(padding)}. Use a larger "
                f"input, more padding or a smaller kernel."
            )
        slides.append(Slide(*map(int, (length, taps, positions, step, gap, before))))
    return tuple(slides)


@functools.lru_cache(maxsize=1024)
def tap_regions(window: SlidingWindow) -> list[tuple[Shape, Region, Region]]:
    """For each tap that ever meets the image: its index, the positions, and the elements met."""

    def along(slide: Slide) -> list[tuple[int, slice, slice]]:
        regions = []
        for tap in range(slide.taps):
            if inside := slide.inside(tap):
                first = inside.start * slide.stride + tap * slide.dilation - slide.before
                elements = slice(first, first + len(inside) * slide.stride, slide.stride)
                regions.append((tap, slice(inside.start, inside.stop), elements))
        return regions

    combined = (zip(*axes, strict=True) for axes in itertools.product(*map(along, window)))
    return [(tap, (..., *positions), (..., *elements)) for tap, positions, elements in combined]
