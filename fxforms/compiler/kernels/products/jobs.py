"""Running numbered, independent jobs: on the thread pool if they take long enough."""

from collections.abc import Callable, Sequence

from fxforms.compiler.llvm.builder import Function, Reg
from fxforms.compiler.llvm.indices import Index, repeat
from fxforms.compiler.runtime import services

TASK_CYCLES = 20_000  # the least work that pays for handing it to another thread
MOST_TASKS = 256

# `body(f, pointers, job number, the thread's own memory)`
Body = Callable[[Function, Sequence[Reg], Index, Reg], None]


def run_jobs(
    f: Function, context: Reg, pointers: Sequence[Reg], count: int, cycles: float, body: Body
) -> None:
    """Emit `count` jobs that take about `cycles` in all. `body` may use no register but those."""
    tasks = min(count, int(cycles // TASK_CYCLES), MOST_TASKS)
    if tasks < 2:
        memory = services.worker_scratch(f, context, 0)
        with repeat(f, count) as job:
            body(f, pointers, job, memory)
        return
    with services.parallel_loop(f, context, pointers, count, -(-count // tasks)) as step:
        body(step.f, step.pointers, step.number, step.scratch)
