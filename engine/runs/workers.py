"""Where chunks of work are done: an interface, and processes on this machine."""

import _thread
import os
import signal
import threading
from abc import ABC, abstractmethod
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Generic

from clearance.runs.job import Chunk, Question, R, Reply, work

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Workers(ABC, Generic[R]):
    # What a future raises when its worker has died.
    death: type[BaseException]

    @property
    @abstractmethod
    def count(self) -> int:
        """How many chunks may be under way at once. It may change."""

    @abstractmethod
    def submit(self, chunk: Chunk[R]) -> Future[Reply[R]]: ...

    @abstractmethod
    def interrupt(self) -> bool:
        """Ask for what each has so far, as Ctrl-C does. False if they cannot be asked."""

    @abstractmethod
    def close(self) -> None: ...


class Processes(Workers[R]):
    """Each has an executor to itself, so that one's death loses only its own chunk."""

    death = BrokenExecutor

    def __init__(self, question: Question[R], count: int) -> None:
        self._question, self._count = question, count
        self._processes: list[_Process] = []

    @property
    def count(self) -> int:
        return self._count

    def submit(self, chunk: Chunk[R]) -> Future[Reply[R]]:
        for process in [process for process in self._processes if process.future.done()]:
            try:
                return process.submit(chunk)
            except BrokenExecutor:
                self._processes.remove(process)
                process.close()
        self._processes.append(process := _Process())
        return process.submit(chunk, self._question)

    def interrupt(self) -> bool:
        for process in self._processes:
            process.interrupt()
        return True

    def close(self) -> None:
        for process in self._processes:
            process.close()


class _Process:
    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        self._far_end, self._line = Pipe(duplex=False)
        # loky would replace a worker that has grown, and the new one would lack the question.
        environment = dict.fromkeys(_THREAD_COUNTS, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
        self._executor = ProcessPoolExecutor(1, initializer=_start, initargs=(self._far_end,), env=environment)
        self.future: Future[Any] = Future()

    def submit(self, chunk: Chunk[R], question: Question[R] | None = None) -> Future[Reply[R]]:
        self.future = self._executor.submit(_work, chunk, question)
        return self.future

    def interrupt(self) -> None:
        with suppress(OSError):
            self._line.send_bytes(b"")

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)
        self._line.close()
        self._far_end.close()


class _State:
    """Of a worker process."""

    question: Question[Any]
    is_working = False
    must_stop = False


def _start(line: Any) -> None:
    def on_interrupt(*_: object) -> None:
        # A terminal sends Ctrl-C to workers too. Only the run's own request counts, and only once.
        if _State.is_working and _State.must_stop:
            _State.is_working = False
            raise KeyboardInterrupt

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                line.recv_bytes()
                _State.must_stop = True
                _thread.interrupt_main()
        # The run has been killed, and nobody is left to take an answer.
        os._exit(1)

    signal.signal(signal.SIGINT, on_interrupt)
    threading.Thread(target=listen, daemon=True).start()


def _work(chunk: Chunk[R], question: Question[R] | None) -> Reply[R]:
    if question is not None:
        _State.question = question
    _State.is_working = True
    try:
        return Reply([], 0.0, True) if _State.must_stop else work(_State.question, chunk)
    finally:
        _State.is_working = False
