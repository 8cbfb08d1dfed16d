"""Running the command line in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from clearance.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        """Standard output as strict JSON Lines."""
        return [json.loads(line, parse_constant=_refuse) for line in self.out.splitlines()]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def run(*arguments):
    """`run("certify", model, inputs, "--radius", 0.1)`."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def refusal(*arguments):
    """The one line with which a command refuses bad input."""
    outcome = run(*arguments)
    assert (outcome.status, outcome.out) == (2, ""), outcome
    (line,) = outcome.err.splitlines()
    return line
