"""Noticing draws from NumPy's global generator, which a trace keeps as constants."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def _generator_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


@contextmanager
def warning_of_draws(message: str, stacklevel: int) -> Iterator[None]:
    """Warn if the block draws. `stacklevel` counts from the function that holds the block."""
    before = _generator_state()
    yield
    if _generator_state() != before:
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 2)
