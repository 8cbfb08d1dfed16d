"""`clearance demo`: the main job on the bundled networks and digits."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from clearance.cli.shared import JsonOption
from clearance.display import at_least, at_most, duration, pictures, signed_percent

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from clearance.arrays import Matrix
    from clearance.records import Distortion

log = logging.getLogger(__name__)

_NETWORKS = {"natural.onnx": "trained normally", "pgd.onnx": "trained against attacks"}
_SHADES = " .:-=+*#%@"


def demo(as_json: JsonOption = False) -> None:
    """Find provably minimal distortions for ten digits, on two bundled networks."""
    from rich.console import Console

    from clearance import models
    from clearance.api.robustness import min_distortions

    folder, console = Path(models.__file__).parent, Console(markup=False, highlight=False)
    digits, labels = folder / "digits.npy", folder / "digit_labels.npy"
    means = []
    for name, training in _NETWORKS.items():
        run = min_distortions(folder / name, digits, labels=labels, domain=(0, 1), jobs=1)
        log.info("%s", run.job.heading)
        records = list(run)
        if as_json:
            print(*(json.dumps({"model": name} | record.to_json()) for record in records), sep="\n")
            continue
        console.print(f"\nThe smallest change that fools a network {training}\n", style="bold")
        console.print(_table(records))
        fooled = [record for record in records if record.upper]
        console.print(_witness(console, min(fooled, key=lambda record: abs(record.index - 3))))
        means.append(f"{at_least(run.summary.to_json()['lower']['mean'])} {training}")
    if not as_json:
        console.print(
            "\nNo change of less than `proved safe` per pixel alters the prediction. The witness changes "
            "each by at most `fooled at`, and fools the model in ONNX Runtime. `relaxed` is as far as the "
            f"usual fast bound, CROWN, gets. The mean radius is {' and '.join(means)}.\n\n"
            "Try your own:  clearance distortion MODEL.onnx INPUTS"
        )


def _table(records: list[Distortion]) -> RenderableType:
    from rich import box
    from rich.table import Column, Table

    headings = ("digit", "status", "proved safe", "fooled at", "becomes", "relaxed", "gap", "time")
    columns = (Column(heading, justify="left" if heading == "status" else "right") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for record in records:
        table.add_row(
            str(record.label),
            record.status,
            at_least(record.lower),
            at_most(record.upper),
            str(record.adversarial_label),
            str(record.compare.get("crown", "-")),
            signed_percent(record.gap("crown") if record.compare else None),
            duration(record.seconds),
        )
    return table


def _witness(console: Console, record: Distortion) -> RenderableType:
    from rich.table import Table

    assert record.original is not None
    assert record.witness is not None
    captions = (f"read as {record.label}", f"read as {record.adversarial_label}", "the change, magnified")
    drawn = [_drawn(console, picture) for picture in pictures(record.original, record.witness).values()]
    # Without colour the change cannot be told from its sign, and a narrow screen has no room for it.
    count = 3 if console.color_system and console.width >= 88 else 2
    grid = Table.grid(padding=(0, 2))
    grid.add_row()
    grid.add_row(*drawn[:count])
    grid.add_row(*(caption.center(28) for caption in captions[:count]))
    return grid


def _drawn(console: Console, picture: Matrix) -> RenderableType:
    """Two rows of pixels to a line: as coloured half blocks or, on a plain screen, as shades of text."""
    from rich.text import Text

    text = Text(no_wrap=True)
    for upper_row, lower_row in zip(picture[::2], picture[1::2], strict=True):
        for upper, lower in zip(upper_row, lower_row, strict=True):
            if console.color_system and console.encoding.startswith("utf"):
                colours = ("#" + bytes((pixel * 255).astype("uint8")).hex() for pixel in (upper, lower))
                text.append("\N{UPPER HALF BLOCK}", " on ".join(colours))
            else:
                text.append(_SHADES[round(float((upper + lower).mean()) / 2 * (len(_SHADES) - 1))])
        text.append("\n")
    text.right_crop(1)
    return text
