"""The program that a solver's process runs: pickled calls in on stdin, their results out on stdout."""

import os
import pickle
import pkgutil
import queue
import sys
import threading
from typing import Any


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the caller ends, however it ends. Go with it, even in the middle of a solve."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    # What solvers print must not mix with the replies.
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        sys.path[:], function, arguments = requests.get()
        try:
            reply = pickle.dumps((None, pkgutil.resolve_name(function)(*arguments)))
        except Exception as error:
            kind = "MemoryError" if isinstance(error, MemoryError) else type(error).__name__
            reply = pickle.dumps((kind, str(error).strip().partition("\n")[0]))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    _serve()
