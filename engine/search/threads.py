"""Run one search on several cores. Kernels release the interpreter's lock, so threads are enough."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from importlib import import_module

from threadpoolctl import ThreadpoolController

from clearance.deadline import Deadline, OutOfTime
from clearance.search.task import Task


class _SerialBlas:
    """While any search runs, BLAS keeps to the calling thread: its own threads only slow such small products."""

    def __init__(self) -> None:
        self._users, self._lock, self._limits = 0, threading.Lock(), ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limits.enter_context(self._libraries.limit(limits=1, user_api="blas"))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limits.close()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        import_module("scipy.linalg.cython_blas")  # Numba's BLAS, which must be loaded to be found.
        return ThreadpoolController()


serial_blas = _SerialBlas()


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

    with ThreadPoolExecutor(task.options.threads - 1) as pool:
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
