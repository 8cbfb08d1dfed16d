"""Options that several commands take. Use one as an annotation: `solver: SolverOption = "auto"`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clearance.options import Arithmetic, Encoding

ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, which may be gzipped.")]
OutputOption = Annotated[
    str | None, Option("--output", metavar="NAME", help="The tensor to take as the model's output.")
]
SolverOption = Annotated[
    str, Option("--solver", metavar="auto|simplex|scip|highs|z3", help="What decides the hard cases.")
]
EncodingOption = Annotated[
    Encoding | None, Option("--encoding", help="How ReLUs are written for the solver. Default: its own.")
]
ArithmeticOption = Annotated[
    Arithmetic | None, Option("--arithmetic", help="What a proof holds for. Default: the declared element type.")
]
NoAttackOption = Annotated[bool, Option("--no-attack", help="Decide by the complete search alone.")]
SeedOption = Annotated[int, Option("--seed", min=0, help="Seeds the attacks.")]
TimeoutOption = Annotated[float | None, Option("--timeout", metavar="SECONDS", min=0, help="Wall-clock limit.")]
JobsOption = Annotated[int | None, Option("--jobs", min=1, help="Cores to use. Default: all.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON Lines instead of a table.")]
