"""Statistics. The plain mean and variance lie with the other reductions, in `_maths/`."""
