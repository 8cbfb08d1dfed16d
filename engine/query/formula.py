"""And/or trees over a query's atoms, with no negation."""

from dataclasses import dataclass

import numpy as np

from clearance.arrays import Indices, Matrix, Vector


@dataclass(frozen=True)
class Atom:
    """Entry `index` of the graph's last node is at most zero, or below zero if strict."""

    index: int
    strict: bool = False


@dataclass(frozen=True)
class All:
    """Every part holds. With no parts it is true."""

    parts: tuple["Formula", ...]


@dataclass(frozen=True)
class AnyOf:
    """Some part holds. With no parts it is false."""

    parts: tuple["Formula", ...]


Formula = Atom | All | AnyOf


def shortfall(formula: Formula, atoms: Matrix) -> Vector:
    """How far each column of atom values is from meeting the formula: at most zero where it does."""
    if isinstance(formula, Atom):
        return np.asarray(atoms[formula.index])
    parts = np.array([shortfall(part, atoms) for part in formula.parts]).reshape(len(formula.parts), atoms.shape[1])
    if isinstance(formula, All):
        return np.asarray(parts.max(axis=0, initial=-np.inf))
    return np.asarray(parts.min(axis=0, initial=np.inf))


def binding_atoms(formula: Formula, atoms: Matrix) -> Indices:
    """For each column, the atom whose value is the formula's shortfall."""
    if isinstance(formula, Atom) or not formula.parts:
        return np.full(atoms.shape[1], formula.index if isinstance(formula, Atom) else 0)
    gaps = np.array([shortfall(part, atoms) for part in formula.parts])
    chosen = gaps.argmax(axis=0) if isinstance(formula, All) else gaps.argmin(axis=0)
    return np.asarray(np.array([binding_atoms(part, atoms) for part in formula.parts])[chosen, np.arange(len(chosen))])
