"""The clocks of the demos."""

import time
import timeit


def timed(f, *args):
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    return f(*args), time.perf_counter() - start


def best_seconds(compiled, looped):
    """The least time of each. The loop is slow, so it gets fewer tries."""
    return [min(timeit.repeat(f, number=1, repeat=n)) for f, n in ((compiled, 20), (looped, 3))]
