"""The big-M form: one binary for each unstable ReLU, with that neuron's own bounds as its constants."""

import numpy as np

from clearance.solvers.builder import Builder
from clearance.solvers.program import Program


def encode(program: Program) -> Program:
    """From the Reluplex form, whose variables and rows keep their places: h <= u on, and g <= -l (1 - on)."""
    builder = Builder(program)
    value, cut = program.pairs[np.all(program.upper[program.pairs] > 0, axis=1)].T
    names = [builder.names[index] for index in value]
    active = builder.variables([f"{name}_on" for name in names], 0.0, 1.0, integer=True)
    top, bottom = program.upper[value], program.upper[cut]
    builder.rows([f"{name}_if_off" for name in names], builder.sums((1.0, value), (-top, active)), -np.inf, 0.0)
    builder.rows([f"{name}_if_on" for name in names], builder.sums((1.0, cut), (bottom, active)), -np.inf, bottom)
    return builder.program(pairs=program.pairs[:0])
