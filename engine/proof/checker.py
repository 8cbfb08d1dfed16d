"""Does a certificate prove its claim for these models? Nothing in the file is taken on trust."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from clearance import __version__
from clearance.errors import CertificateError, InputError
from clearance.proof import steps, tree
from clearance.proof.archive import Archive, layout
from clearance.proof.claims import Claim, Robust, Unsatisfiable
from clearance.proof.models import Model, Models, files_for
from clearance.query.property import Property
from clearance.query.writing import to_vnnlib

# What zipfile, json and NumPy raise on a damaged file, and a claim's classes on fields that make no sense.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(ValueError, TypeError, LookupError, ArithmeticError),
)


@dataclass(frozen=True, eq=False)
class Proved:
    models: tuple[Model, ...]
    claim: Claim
    queries: int
    leaves: int


def check_file(path: str | os.PathLike[str], given: Models, property: Property | None = None) -> Proved:
    """Raises `CertificateError` with the reason, or `InputError` if a file cannot be read at all."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{path}: cannot read the certificate ({error.strerror})") from None
    with file:
        with _distrusting():
            archive = Archive(file)
        files = files_for(archive.models, given)
        for model in archive.models:
            for role in model.roles:
                model.match(files[role])
        with _distrusting():
            networks = {model: model.loaded(files[model.roles[0]]) for model in archive.models}
            claim = archive.claim({role: networks[model] for model in networks for role in model.roles})
            if isinstance(claim, Robust):
                claim.check_terms()
                claim.check_witness()
            if property is not None:
                _match(claim, property)
            return Proved(archive.models, claim, len(archive.layouts), _replay(archive, claim))


@contextmanager
def _distrusting() -> Iterator[None]:
    try:
        yield
    except CertificateError:
        raise
    except InputError as error:
        raise CertificateError(f"its claim does not fit the model: {error}") from None
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise CertificateError(f"the file is truncated, damaged or not a certificate ({cause})") from error


def _match(claim: Claim, property: Property) -> None:
    if not isinstance(claim, Unsatisfiable):
        raise CertificateError("it is about the robustness of one input, and not about a query")
    for stated, asked in zip_longest(*(to_vnnlib(p).splitlines() for p in (claim.property, property))):
        if stated != asked:
            stated, asked = (line.strip()[:100] if line else "nothing" for line in (stated, asked))
            raise CertificateError(f"it is for another query: it has {stated} where this one has {asked}")


def _replay(archive: Archive, claim: Claim) -> int:
    """Every query of the claim must be refuted. Returns the number of leaves."""
    leaves = 0
    for number, (query, recorded) in enumerate(zip_longest(claim.queries(), archive.layouts)):
        if query is None or recorded is None:
            raise CertificateError("it does not hold one proof for each input region of its claim")
        if recorded != layout(query.graph):
            raise CertificateError(
                f"its steps number the model's neurons otherwise than this importer does: it is from "
                f"Clearance {archive.writer} and this is {__version__}, so use that release or prove it again"
            )
        try:
            with archive.proof(number) as stream:
                leaves += tree.replay(query, steps.decode(stream))
        except CertificateError as error:
            raise CertificateError(f"proof {number}, " * (len(archive.layouts) > 1) + str(error)) from None
    return leaves
