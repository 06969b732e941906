"""Native triangular solves, and Cholesky and LU factorisations, of real matrices.

All three work on strips of a few columns, whose rows are vector registers, and share one inner loop
(`strips.py`). They compute in double precision whatever the dtype, as NumPy does.
"""
