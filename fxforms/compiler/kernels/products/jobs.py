"""Running numbered, independent jobs: on the thread pool if they take long enough."""

from collections.abc import Callable, Sequence

from fxforms.compiler.kernels.products.instructions import Int, advance, least, plus, repeat, times
from fxforms.compiler.llvm.builder import Function, Reg
from fxforms.compiler.runtime.services import parallel_for, worker_scratch

TASK_CYCLES = 20_000  # the least work that pays for handing it to another thread
MOST_TASKS = 256

# `body(f, pointers, job number, the thread's own memory)`
Body = Callable[[Function, Sequence[Reg], Int, Reg], None]


def run_jobs(
    f: Function, context: Reg, pointers: Sequence[Reg], count: int, cycles: float, body: Body
) -> None:
    """Emit `count` jobs that take about `cycles` in all. `body` may use no register but those."""
    tasks = min(count, int(cycles // TASK_CYCLES), MOST_TASKS)
    if tasks < 2:
        memory = worker_scratch(f, context, 0)
        with repeat(f, count) as job:
            body(f, pointers, job, memory)
        return
    share = -(-count // tasks)
    task = f.module.function("task", "void", ["ptr", "i64", "i64", "ptr"])
    closure, index, worker, inner_context = task.args
    captured = [
        task.op("ptr", f"load ptr, {advance(task, closure, i, 'ptr')}")
        for i in range(len(pointers))
    ]
    memory = worker_scratch(task, inner_context, worker)
    if share == 1:
        body(task, captured, index, memory)
    else:
        first = times(task, index, share)
        with task.loop(first, least(task, plus(task, first, share), count)) as (job, _):
            body(task, captured, job, memory)
    task.do("ret void")
    closure = f.stack_slot(f"[{len(pointers)} x ptr]", align=8)
    for i, pointer in enumerate(pointers):
        f.do(f"store {pointer}, {advance(f, closure, i, 'ptr')}")
    parallel_for(f, context, task, closure, -(-count // share))
