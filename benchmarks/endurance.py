"""Resident memory as a process makes a million compiled calls and compiles 10,000 shapes."""

import argparse
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import fxforms as fx
from benchmarks.worker import resident_bytes

_STAGES = 4


def row(name: str, count: int, step: Callable[[int], Any]) -> str:
    sizes = []
    for stage in range(_STAGES):
        for i in range(count * stage // _STAGES, count * (stage + 1) // _STAGES):
            step(i)
        sizes.append(f"{resident_bytes('VmRSS') / 1e6:.1f} MB")
    return f"| {count:,} {name} | {' | '.join(sizes)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--shapes", type=int, default=10_000)
    options = parser.parse_args()
    os.environ["FXFORMS_CACHE_MB"] = "0"
    warnings.filterwarnings("ignore", ".*has been compiled")
    gradient = fx.jit(fx.grad(lambda x: np.sum(x * x)))

    def call_on(size: int) -> None:
        if not (gradient(np.ones(size)) == 2).all():
            raise SystemExit(f"the gradient for {size} elements is wrong")

    stages = " | ".join(f"{100 * (stage + 1) // _STAGES}%" for stage in range(_STAGES))
    print(f"| after | {stages} |\n|---|" + "---:|" * _STAGES)
    print(row("calls", options.calls, lambda i: call_on(10)), flush=True)
    print(row("shapes", options.shapes, lambda i: call_on(i + 1)))


if __name__ == "__main__":
    main()
