"""The choices that users make, as frozen values. Imports nothing heavy, so that `--help` is quick."""

from enum import StrEnum


class Arithmetic(StrEnum):
    """What a proof holds for: the model as a runtime computes it, or its weights over the real numbers."""

    FLOAT32 = "float32"
    FLOAT64 = "float64"
    REAL = "real"
