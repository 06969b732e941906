"""Drawing a row's operands: tensors, constants, broadcasts and the results of earlier steps."""

import math

import numpy as np

from tests.programs import arrays, feeding, survey

_ANYWHERE = (-math.inf, math.inf)


def _draw_size(draft):
    is_long = draft.style.elements > arrays.LONG_SIZES[0] and draft.chance(0.6)
    return draft.pick(arrays.LONG_SIZES if is_long else arrays.SIZES)


def _draw_shape(draft):
    shape = [_draw_size(draft) for _ in range(draft.pick([1, 1, 2, 2, 3]))]
    while math.prod(shape) > draft.style.elements:
        shape[draft.rng.integers(len(shape))] = draft.pick(arrays.SHORT_SIZES)
    return tuple(shape)


def _draw_sizes(draft, row, wanted):
    """A size for each letter: the one wanted if that is affordable, or else a drawn one."""
    sizes = dict.fromkeys(row.letters, 1)
    others = [letter for letter in row.letters if letter not in wanted]
    for letter in [*wanted, *map(str, draft.rng.permutation(others))]:
        options = [wanted[letter]] if letter in wanted else [0] * (row.empty and draft.chance(0.03))
        for size in [*options, *(_draw_size(draft) for _ in range(4)), 3, 2]:
            if survey.is_affordable(row, sizes | {letter: size}, draft.style.elements):
                sizes[letter] = size
                break
    return sizes


def _draw_dtypes(draft, row):
    """Those that the row asks for, in any precision. NumPy's own functions also get other kinds."""
    is_numpys, precision = row.reference is row.f, draft.pick(draft.style.precisions)
    is_free = is_numpys and (survey.is_elementwise(row) or not draft.style.differentiated)
    others = [np.dtype(bool), *arrays.INTEGERS] if draft.style.differentiated else arrays.DTYPES
    other = draft.pick(others) if is_free and not row.dynamic and draft.chance(0.3) else None
    dtypes = []
    for arg, example in zip(row.args, survey.example_arguments(row), strict=True):
        dtype = example.dtype
        if other and (arg.bounds == _ANYWHERE or survey.is_elementwise(row)) and draft.chance(0.8):
            dtype = other if draft.chance(0.7) else draft.pick(others)
        elif dtype.kind in "fc":
            own = draft.pick(draft.style.precisions) if is_numpys else precision
            dtype = np.result_type(own if row.single else float, 1j if dtype.kind == "c" else 1.0)
        elif dtype == np.int64 and arg.bounds and draft.chance(0.5):
            low, high = arg.bounds
            limits = map(np.iinfo, arrays.INTEGERS)
            dtype = draft.pick([t.dtype for t in limits if t.min <= low and high - 1 <= t.max])
        dtypes.append(dtype)
    return dtypes


def _drawing(draft, arg, shape, dtype, wild=False):
    """What draws values for `arg`. If `wild`, they may be any that the dtype holds."""
    whole_range = wild and dtype.kind in "iu" and draft.chance(0.5)
    is_rough = wild and dtype.kind == "f" and not draft.style.differentiated
    has_nans, has_ties = is_rough and draft.chance(0.15), is_rough and draft.chance(0.15)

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


def _fresh(draft, arg, shape, dtype, wild):
    """A tensor or a constant, which may be a broadcast of a smaller one."""
    core = arrays.broadcastable(draft.rng, shape) if arg.bounds and draft.chance(0.15) else shape
    draw = _drawing(draft, arg, core, dtype, wild)
    is_constant = draft.inputs and draft.chance(0.15)
    name = draft.constant(draw(draft.rng)) if is_constant else draft.tensor(draw)
    if core == shape:
        return name
    return draft.apply("broadcast", lambda x: np.broadcast_to(x, shape), name)


def _number(draft, row, arg, dtype):
    low, high = arg.bounds if draft.style.differentiated else _ANYWHERE
    number = draft.pick([x for x in arrays.SPECIAL_NUMBERS if low <= x < high] or [low])
    if isinstance(row.f, np.ufunc) and draft.chance(0.5):  # a Python number promotes weakly
        return draft.apply(repr(number), lambda: number)
    return draft.constant(np.array(number).astype(dtype))


def resized(draft, source, shape, ranked=None):
    """The value named `source`, in this shape. `ranked` is its own shape, brought to that rank."""
    own = draft.values[source].shape
    if own == shape:
        return source
    ranked = ranked or feeding.with_rank(draft.rng, own, len(shape))
    return draft.apply("resize", feeding.resizing(draft.rng, ranked, shape), source)


def fed(draft, source, arg, dtype):
    """The value named `source`, brought into the domain of `arg`."""
    example = np.asarray(draft.values[source])
    with np.errstate(all="ignore"):
        count, convert = feeding.into_domain(example, arg, dtype)
    spares = [draft.tensor(_drawing(draft, arg, example.shape, dtype)) for _ in range(count)]
    return draft.apply(f"into {arg.bounds or 'a structured operand'}", convert, source, *spares)


def _any_operand(draft, arg, shape, dtype, wild):
    if draft.pool and draft.chance(0.35):
        return fed(draft, resized(draft, draft.recent(), shape), arg, dtype)
    return _fresh(draft, arg, shape, dtype, wild)


def _of_elementwise_row(draft, row, source):
    """Any operand may be a broadcast or a number, so long as one has the whole shape."""
    shape = draft.values[source].shape if source else _draw_shape(draft)
    whole = draft.rng.integers(len(row.args))
    for position, (arg, dtype) in enumerate(zip(row.args, _draw_dtypes(draft, row), strict=True)):
        if position == whole and source:
            yield fed(draft, source, arg, dtype)
        elif position == whole:
            yield draft.tensor(_drawing(draft, arg, shape, dtype, wild=True))
        elif draft.chance(0.25):
            yield _number(draft, row, arg, dtype)
        else:
            own = arrays.broadcastable(draft.rng, shape) if draft.chance(0.3) else shape
            yield _any_operand(draft, arg, own, dtype, wild=True)


def _of_other_row(draft, row, source):
    """The operand that is made from `source` takes its sizes from that, as far as it can."""
    chosen, wanted = draft.rng.integers(len(row.args)) if source else None, {}
    if source:
        letters = row.args[chosen].shape
        ranked = feeding.with_rank(draft.rng, draft.values[source].shape, len(letters))
        pairs = zip(letters, ranked, strict=False)
        wanted = {k: n for k, n in pairs if isinstance(k, str) and (n > 1 or draft.chance(0.5))}
    sizes = _draw_sizes(draft, row, wanted)
    for position, (arg, dtype) in enumerate(zip(row.args, _draw_dtypes(draft, row), strict=True)):
        shape = tuple(sizes.get(size, size) for size in arg.shape)
        if position == chosen:
            yield fed(draft, resized(draft, source, shape, ranked), arg, dtype)
        else:
            yield _any_operand(draft, arg, shape, dtype, wild=False)


def whole_tensors(draft, row):
    """Operands that are read straight from memory, with no other op between."""
    if survey.is_elementwise(row):
        is_short = draft.chance(0.6)  # so that one or two vectors cover it
        shapes = [(draft.pick(arrays.RAGGED_SIZES),) if is_short else _draw_shape(draft)]
        shapes *= len(row.args)
    else:
        sizes = _draw_sizes(draft, row, {})
        shapes = [tuple(sizes.get(size, size) for size in arg.shape) for arg in row.args]
    triples = zip(row.args, shapes, _draw_dtypes(draft, row), strict=True)
    return [draft.tensor(_drawing(draft, *triple)) for triple in triples]


def draw_operands(draft, row):
    """Their names. One is made from a recent result, if there is any."""
    source = draft.recent() if draft.pool else None
    draw = _of_elementwise_row if survey.is_elementwise(row) else _of_other_row
    return list(draw(draft, row, source))
