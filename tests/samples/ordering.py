import numpy as np

from tests.samples import Sample, between, complexes, ints, positive, real

vector, matrix = real("n"), real("n", "m")


def sets(x, y):
    both = np.concatenate([x, y, x])
    return (
        (np.unique(both, return_counts=True), np.unique_all(both), np.unique_values(both)),
        (np.unique_counts(both), np.unique_inverse(both), np.union1d(x, y)),
        [f(both, x) for f in (np.intersect1d, np.setdiff1d, np.setxor1d)],
    )


SAMPLES = [
    Sample(
        "sort", lambda x: (np.sort(x), np.sort(x, 0), x.argsort(stable=True)), matrix, empty=True
    ),
    Sample("partition", lambda x: (np.partition(x, 2), np.argpartition(x, [1, 3])), real("n", 6)),
    Sample(
        "sort-complex",
        lambda z: (np.sort_complex(z), np.searchsorted(np.sort(z), z)),
        complexes("n"),
    ),
    Sample(
        "search",
        lambda x, y: (
            [np.sort(x).searchsorted(y, side) for side in ("left", "right")],
            (np.digitize(y, np.sort(x)), np.isin(y, x), np.lexsort(y)),
        ),
        ints(0, 4, "n"),
        ints(-1, 5, 2, "m"),
        empty=True,
    ),
    Sample("median", lambda x: (np.median(x), np.median(x, 0), np.ptp(x, 1)), matrix),
    Sample(
        "quantile",
        lambda x, q: (np.quantile(x, q, 1), np.percentile(x, 30, method="hazen")),
        matrix,
        between(0.05, 0.95, 2),
    ),
    Sample(
        "histogram",
        lambda x, w: (np.histogram(x, 3, weights=w, density=True), np.histogram_bin_edges(x, 2)),
        real(6),
        positive(6),
        single=False,
    ),
    Sample(
        "histogram-nd",
        lambda x, w: (np.histogramdd(x, 2, weights=w), np.histogram2d(*x.T, [-1, 0, 2], weights=w)),
        real(5, 2),
        real(5),
        single=False,
    ),
    Sample("bincount", lambda i, w: np.bincount(i, w, 4), ints(0, 4, "n"), vector, single=False),
    Sample("sets", sets, vector, real("m"), dynamic=True),
    Sample(
        "selections",
        lambda x: (
            (x.compress(x > 0), np.extract(x < 0, x), np.trim_zeros(np.pad(x, 1))),
            (x.nonzero(), np.flatnonzero(x), np.argwhere(x)),
        ),
        real(5),
        dynamic=True,
    ),
]
