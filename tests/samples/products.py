import numpy as np

from tests.samples import Sample, bools, complexes, ints, real

SAMPLES = [
    Sample("matmul", np.matmul, real("n", "m"), real("m", "k"), empty=True),
    Sample(
        "matmul-vectors",
        lambda x, y: (x @ y, y @ x.T, y @ y),
        real("n", "m"),
        real("m"),
        empty=True,
    ),
    Sample("matmul-stacks", np.matmul, real("b", 1, "n", "m"), real(2, "m", "k")),
    Sample(
        "matmul-axes",
        lambda x, y: np.matmul(x, y, axes=[(0, 1), (0, 1), (2, 0)]),
        real("n", "m", 2),
        real("m", "k", 2),
    ),
    Sample("matmul-complex", np.matmul, complexes("n", "m"), real("m", "k")),
    Sample("matmul-int", np.matmul, ints(-5, 5, "n", "m"), ints(0, 5, "m", dtype=np.int8)),
    Sample("matmul-bool", np.matmul, bools("n", "m"), bools("m", "k")),
    Sample("dot", np.dot, real("b", "n", "m"), real(2, "m", "k")),
    Sample("dot-scalar", np.dot, real(), real("n")),
    Sample("inner", np.inner, real("n", "m"), real("k", "m")),
    Sample("outer", np.outer, real("n", 2), real("m"), empty=True),
    Sample(
        "tensordot",
        lambda x, y: np.tensordot(x, y, ([0, 2], [1, 0])),
        real("n", "m", "k"),
        real("k", "n", 2),
    ),
    Sample("rows-of-a-product", lambda x, w: np.tanh(x @ w)[1:], real("n", "m"), real("m", "k")),
]
