"""Run one search on several cores. Kernels release the interpreter's lock, so threads are enough."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from clearance.deadline import Deadline, OutOfTime
from clearance.records import Reason
from clearance.search.task import Branch, Search, Task

Item = TypeVar("Item")
Result = TypeVar("Result")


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


def alone(task: Task, search: Search, branch: Branch) -> bool:
    """Search a leaf of another search, which is too little work to share among threads."""
    own = replace(task, options=replace(task.options, threads=1))
    if search(own, branch):
        return True
    task.near_miss = own.near_miss
    return task.give_up(own.reason or Reason.ROUNDING)


def mapped(task: Task, work: Callable[[Task, Item], Result], items: Sequence[Item]) -> list[Result]:
    """The work's result for each item, in order."""
    if len(items) == 1:
        return [work(task, items[0])]
    queue, results = enumerate(items), {}

    def share(task: Task) -> None:
        for index, item in queue:
            task.deadline.check()
            results[index] = work(task, item)

    in_threads(task, share)
    return [results[index] for index in range(len(items))]


def depth_first(
    task: Task,
    stack: list[Item],
    count: Callable[[int], int],
    new_step: Callable[[Task], Callable[[list[Item]], list[Item]]],
) -> None:
    """Work a stack of nodes off, a batch at a time. Each thread gets a step, which returns the nodes to put back.

    `count` is told how many nodes wait, and says how many to take. Zero ends the search.
    """
    changed, busy = threading.Condition(), 0

    def is_ready() -> bool:
        return bool(stack) or not busy

    def share(task: Task) -> None:
        nonlocal busy
        step = new_step(task)
        while True:
            with changed:
                changed.wait_for(is_ready)
                task.deadline.check()
                if not stack or not (size := count(len(stack))):
                    return
                taken, stack[-size:], left = stack[-size:], [], list[Item]()
                busy += 1
            try:
                left = step(taken)
            finally:
                with changed:
                    stack.extend(left)
                    busy -= 1
                    changed.notify_all()

    in_threads(task, share)
