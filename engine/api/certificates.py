"""What `--certificates` does for `verify`, `batch`, `certify` and `distortion`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clearance.errors import InputError
from clearance.network.graph import Graph
from clearance.options import SearchOptions
from clearance.proof.archive import Archive
from clearance.proof.claims import Robust, Unsatisfiable
from clearance.proof.models import ONLY, Model, models_of
from clearance.proof.recording import Recorder
from clearance.query.compile import Compiler
from clearance.query.query import Query
from clearance.query.robustness import Robustness
from clearance.query.transforms import Transformed
from clearance.records import Certification, Distortion, DistortionStatus

Folder = str | os.PathLike[str]


def prepare_folder(folder: Folder, options: SearchOptions, method: str = "exact") -> Path:
    """Refuse, before any search, a run that could leave no certificate. Workers need an absolute path."""
    if options.solver not in ("auto", "simplex"):
        raise InputError(f"--solver {options.solver} gives no certificates: use auto or simplex")
    if method != "exact":
        raise InputError(f"--method {method} gives no certificates: use exact, and give it to --compare")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot keep certificates here ({error.strerror})") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: cannot keep certificates here (the folder is not writable)")
    return Path(folder).absolute()


def require_piecewise_linear(graph: Graph) -> None:
    if not graph.is_piecewise_linear:
        raise InputError(
            "certificates need a piecewise-linear model, and this question involves a curve such as Sigmoid: "
            "leave out --certificates, or pick an earlier tensor with --output"
        )


def save_unsat(recorder: Recorder, compiler: Compiler, queries: Sequence[Query]) -> str:
    models, source = models_of(compiler), compiler.property.source
    files = [*(model.file for model in models), Path(source).name if source else "property"]
    name = "-".join(Path(file.removesuffix(".gz")).stem for file in files)
    networks = {member.declaration.name: member.network for member in compiler.binding.members}
    claim = Unsatisfiable(networks, compiler.property, compiler.arithmetic)
    return str(recorder.save(name, models, claim, [query.graph for query in queries]))


@dataclass(frozen=True)
class Certifier:
    """Saves the certificates of one run over many inputs."""

    folder: Path
    model: Model

    def save(
        self,
        recorder: Recorder,
        problem: Robustness,
        record: Distortion | Certification,
        earlier: Distortion | Certification | None,
    ) -> str | None:
        """The certificate of what the record claims, if that is anything. It may rest on an earlier try."""
        witness = distance = None
        if isinstance(record, Distortion) and record.status is not DistortionStatus.MISCLASSIFIED:
            if record.witness is not None:
                point = [*record.parameters.values()] if record.parameters else record.witness
                witness = problem.neighbourhood.point_of(np.ravel(point).astype(np.float64))
                distance = record.upper
            if earlier and earlier.certificate and record.lower > (recorder.radius or 0):
                _borrow_proof(recorder, problem, earlier.certificate)
        if recorder.radius is None and witness is None:
            return record.certificate
        claim = Robust(problem, recorder.radius, witness, distance)
        name = f"{'distortion' if isinstance(record, Distortion) else 'robust'}-{record.index}"
        name += "" if record.target is None else f"-to-{record.target}"
        scene = problem.network.scene if isinstance(problem.network, Transformed) else None
        model = replace(self.model, scene=scene)
        return str(recorder.save(name, [model], claim, [query.graph for query in claim.queries()]))


def _borrow_proof(recorder: Recorder, problem: Robustness, path: str) -> None:
    """Take over an earlier try's proof if it reached further, unless the user has moved it away."""
    with suppress(FileNotFoundError), Path(path).open("rb") as file:
        archive = Archive(file)
        claim = archive.claim({ONLY: problem.network})
        if isinstance(claim, Robust) and claim.radius is not None and claim.radius > (recorder.radius or 0):
            with archive.proof(0) as steps:
                recorder.adopt(steps, claim.radius)
