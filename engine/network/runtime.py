"""The user's original model, run as it would be deployed."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from clearance.errors import ModelError

_FATAL_ONLY = 4


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class Runtime:
    """ONNX Runtime sessions, made on first use, or ONNX's reference evaluator where it lacks a kernel."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
        self._sessions: dict[bool, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Runtime"], tuple[str, bytes]]:
        return Runtime, (self.name, self.content)

    @property
    def is_reference(self) -> bool:
        return not hasattr(self._session(True), "get_providers")

    def run(self, names: Sequence[str], feeds: dict[str, NDArray[Any]], optimised: bool) -> list[Any]:
        session = self._session(optimised)
        try:
            with np.errstate(all="ignore"):
                return list(session.run(list(names), feeds))
        except MemoryError:
            raise
        except Exception as error:  # The runtime's errors share no narrower base.
            raise ModelError(f"{self.name}: the model does not run: {first_line(error)}") from error

    def _session(self, optimised: bool) -> Any:
        with self._lock:
            if optimised not in self._sessions:
                self._sessions[optimised] = self._start(optimised)
            return self._sessions[optimised]

    def _start(self, optimised: bool) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return onnxruntime.InferenceSession(
                self.content, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise ModelError(f"{self.name}: ONNX Runtime rejects the model: {first_line(error)}") from error
