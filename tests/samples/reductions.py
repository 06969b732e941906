import numpy as np

from tests.samples import Sample, bools, complexes, ints, real

cube = real("n", "m", "k")


def over_axes(function):
    return lambda x: (function(x), function(x, 1), function(x, (0, -1), keepdims=True))


def along_one_axis(function):
    return lambda x: (function(x), function(x, 0), function(x, -1))


SAMPLES = [
    *(Sample(f.__name__, over_axes(f), cube, empty=True) for f in (np.sum, np.prod)),
    *(
        Sample(f.__name__, over_axes(f), cube)
        for f in (np.max, np.min, np.amax, np.amin, np.mean, np.var)
    ),
    *(Sample(f.__name__, over_axes(f), bools("n", "m", "k"), empty=True) for f in (np.any, np.all)),
    *(
        Sample(f"{f.__name__}-int", over_axes(f), ints(-3, 4, "n", "m", 2, dtype=np.int8))
        for f in (np.sum, np.prod, np.max, np.mean)
    ),
    *(
        Sample(f"{f.__name__}-complex", over_axes(f), complexes("n", "m", 2))
        for f in (np.sum, np.prod, np.var)
    ),
    *(Sample(f.__name__, along_one_axis(f), real("n", "m")) for f in (np.argmax, np.argmin)),
    *(
        Sample(f.__name__, along_one_axis(f), real("n", "m"), empty=True)
        for f in (np.cumsum, np.cumprod)
    ),
    Sample("std", lambda x: (x.std(), np.std(x, 1, ddof=1)), real("n", 4)),
    Sample("argmax-keepdims", lambda x: x.argmax(1, keepdims=True), cube),
    Sample(
        "sum-where", lambda x, mask: x.sum(0, where=mask, initial=2), real("n", "m"), bools("m")
    ),
    Sample(
        "max-where",
        lambda x, mask: x.max(1, where=mask, initial=-0.5),
        real("n", "m"),
        bools("m"),
        empty=True,
    ),
    Sample("mean-where", lambda x: x.mean(1, where=[True, False, True]), real("n", 3)),
    Sample(
        "sum-out", lambda x, out: np.sum(x, 0, None, out), real("n", "m"), real("m"), writes=[1]
    ),
    Sample("sum-of-scalar", lambda x: (np.sum(x), np.max(x), np.cumsum(x)), real()),
]
