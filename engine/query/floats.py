"""Exact numbers rounded to floating point: to the nearest, or in a chosen direction."""

import math
import sys
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from clearance.arrays import Vector


@cache
def _format(element_type: str) -> tuple[int, int, float]:
    """A type's significant bits, the exponent of its smallest step, and its largest value."""
    facts = np.finfo(element_type)
    return facts.nmant + 1, facts.minexp - facts.nmant, float(facts.max)


def nearest(value: Fraction, element_type: str = "float64") -> float:
    """The nearest value of the type, ties to even, or an infinity."""
    try:
        double = value.numerator / value.denominator
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    if element_type == "float64":
        return double
    bits, least, largest = _format(element_type)
    if abs(double) > 2 * largest:
        return math.copysign(math.inf, double)
    exponent = max(math.frexp(double)[1] - bits, least)
    steps = math.ldexp(double, -exponent)
    # Rounding to float64 first may have made a tie that the exact value does not have.
    rounded = math.ldexp(round(value / Fraction(2) ** exponent if steps % 1 == 0.5 else steps), exponent)
    return rounded if abs(rounded) <= largest else math.copysign(math.inf, double)


def neighbours(value: Fraction) -> tuple[float, float]:
    """The greatest float64 at or below the value, and the least at or above it."""
    double = nearest(value)
    if math.isinf(double):
        return (sys.float_info.max, double) if double > 0 else (double, -sys.float_info.max)
    numerator, denominator = double.as_integer_ratio()
    excess = numerator * value.denominator - value.numerator * denominator
    if excess > 0:
        return math.nextafter(double, -math.inf), double
    return double, math.nextafter(double, math.inf) if excess else double


def rounded_down(values: Vector, dtype: np.dtype[Any]) -> Vector:
    """The greatest values of the type at or below these, as float64."""
    with np.errstate(over="ignore"):
        cast = values.astype(dtype)
        return np.where(cast > values, np.nextafter(cast, dtype.type(-np.inf)), cast).astype(np.float64)


def unit_roundoff(element_type: str) -> Fraction:
    return Fraction(1, 2 ** _format(element_type)[0])


def underflow(element_type: str) -> Fraction:
    """The most that one operation loses near zero, even if it flushes to zero."""
    return Fraction(float(np.finfo(element_type).smallest_normal))
