"""Run one search on several cores. Kernels release the interpreter's lock, so threads are enough."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

from threadpoolctl import ThreadpoolController

from clearance.deadline import Deadline, OutOfTime
from clearance.search.task import Task


_libraries = cache(ThreadpoolController)


def in_threads(task: Task, work: Callable[[Task], None]) -> None:
    """Call `work` once in each of the task's threads, this one included.

    Each gets a view of the task whose deadline expires as soon as any of them raises, and that is re-raised.
    """
    if task.options.threads == 1:
        work(task)
        return
    shared = replace(task, deadline=Deadline(within=task.deadline))
    failures: list[BaseException] = []

    def guarded() -> None:
        try:
            work(shared)
        except BaseException as failure:
            failures.append(failure)
            shared.deadline.cancel()

    with _libraries().limit(limits=1), ThreadPoolExecutor(task.options.threads - 1) as pool:
        others = [pool.submit(guarded) for _ in range(task.options.threads - 1)]
        guarded()
        try:
            for other in others:
                other.result()
        finally:
            shared.deadline.cancel()
    task.reason, task.near_miss = shared.reason, shared.near_miss
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, OutOfTime))
