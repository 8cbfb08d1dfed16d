"""Every encoding starts from the Reluplex form, so all share its bounds and its elimination."""

from clearance.encoders import big_m, lp
from clearance.errors import InputError
from clearance.options import Encoding
from clearance.solvers.program import Program


def encoding_named(name: Encoding | str | None) -> Encoding | None:
    if name is not None and name not in list(Encoding):
        raise InputError(f"the encoding must be one of {', '.join(Encoding)}, not {name}")
    return None if name is None else Encoding(name)


def translated(program: Program, encoding: Encoding) -> Program:
    if encoding == Encoding.RELUPLEX:
        return program
    return big_m.encode(program) if encoding == Encoding.BIG_M else lp.encode(program)
