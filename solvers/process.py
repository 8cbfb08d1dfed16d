"""Run solvers in processes that are reused while they behave and killed when they do not.

HiGHS ignores Ctrl-C, SCIP prints, and any solver may crash or overrun its limit. These are plain child
interpreters: `multiprocessing` would run the caller's script again, and refuses to start inside a worker.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from clearance.deadline import Deadline
from clearance.errors import SolverError

_POLL_SECONDS = 0.02


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "clearance.solvers.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(_search_path())},
            # Ctrl-C is for the caller alone, which then kills the worker.
            start_new_session=True,
        )

    def exchange(self, request: Any, replies: list[Any]) -> None:
        """Append the reply to a request, unless the process dies first."""
        assert self.process.stdin
        assert self.process.stdout
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            pickle.dump(request, self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            replies.append(pickle.load(self.process.stdout))

    def stop(self) -> None:
        # Leaving the block closes the pipes, which may be broken by now, and waits for the process.
        with suppress(OSError), self.process:
            self.process.kill()


def _search_path() -> list[str]:
    return [os.path.realpath(folder) for folder in sys.path]


# By owner, because a forked child must leave its parent's workers alone. Appending and popping are atomic.
_idle: dict[int, list[_Worker]] = {}


def call(solver: str, function: str, arguments: tuple[Any, ...], deadline: Deadline) -> Any:
    """What the function named "module:name" returns in a worker. Several threads may call at once."""
    worker = _take_worker()
    replies: list[Any] = []
    request = _search_path(), function, arguments
    talk = threading.Thread(target=worker.exchange, args=(request, replies), daemon=True)
    try:
        talk.start()
        while talk.is_alive():
            deadline.check()
            talk.join(_POLL_SECONDS)
    except BaseException:
        worker.stop()
        raise
    if not replies:
        worker.stop()
        raise SolverError(f"the process of the solver {solver} died with status {worker.process.returncode}")
    failure, result = replies[0]
    if failure is None:
        _idle.setdefault(os.getpid(), []).append(worker)
        return result
    worker.stop()
    if failure == "MemoryError":
        raise MemoryError
    raise SolverError(f"the solver {solver} failed: {failure}: {result}")


def _take_worker() -> _Worker:
    with suppress(KeyError, IndexError):
        while (worker := _idle[os.getpid()].pop()).process.poll() is not None:
            worker.stop()
        return worker
    return _Worker()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()
