"""Every feature, through the command line and from Python, on a tiny input and a large one, on one core.

    python benchmarks/features.py DATA [PATTERN] [--cap SECONDS] [--size tiny|large]

| Rows | Tiny | Large |
|---|---|---|
| Most | A dense network of 48 neurons | A convolutional one of 9,516 |
| `digits` | 10 MNIST digits | 60,000 |
| `ResNet-18` | For 32x32 images | For 224x224 |

A command is timed as a whole process, with its peak memory. A call is timed after one on the tiny input, with the
model loaded. A search's time-out is a fifth of the cap, and a process is killed at the cap. Compiling counts
against the cap, so run `make test` first.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generated import RADIUS

import clearance

SIZES = ("tiny", "large")
BOUNDS = "interval lipschitz layerwise local-lipschitz zonotope lp-greedy crown alpha-crown lp-last lp-all"
ATTACKS = "fgsm bim pgd mim jsma deepfool cw"
TRANSFORMS = "brightness contrast brightness-contrast hue saturation lightness rotation translation occlusion"


@dataclass(frozen=True)
class Feature:
    command: str
    model: str | None
    operand: str | None
    options: dict[str, Any]
    # What writes the files that this reads. It is not timed.
    before: "Feature | None" = None

    def operand_in(self, folder: Path) -> str | None:
        """It may be a pattern, since a certificate is named after its contents."""
        return self.operand and str(next(folder.glob(self.operand), self.operand))

    def arguments(self, folder: Path, timeout: float) -> list[str]:
        files = [self.model, self.operand_in(folder)]
        if self.command in ("verify", "export", "check"):
            files = [files[1], "--network", self.model]
        words = [sys.executable, "-m", "clearance", self.command, *filter(None, files)]
        for name, value in self.keywords(timeout).items():
            values = value if isinstance(value, tuple) else (value,)
            words += [f"--no-{name}"] if value is False else [f"--{name.replace('_', '-')}", *map(str, values)]
        return words

    def keywords(self, timeout: float) -> dict[str, Any]:
        is_search = self.command in ("certify", "distortion", "verify", "bounds")
        return self.options | ({"timeout": timeout, "jobs": 1} if is_search else {})

    def clear(self, folder: Path) -> None:
        """Remove what an earlier try wrote, which a run would resume."""
        for name in self.options.keys() & {"out", "certificates"} if self.before is None else ():
            shutil.rmtree(folder / self.options[name], ignore_errors=True)


def on_image(command: str, **options: Any) -> Feature:
    return Feature(command, "model.onnx", "image.npy", {"domain": (0, 1), **options})


def on_query(command: str, **options: Any) -> Feature:
    return Feature(command, "model.onnx", "query.vnnlib", options)


def on_resnet(**options: Any) -> Feature:
    return Feature("certify", "resnet.onnx", "photo.npy", {"radius": 1e-6, **options})


PROVING = on_query("verify", certificates="proofs")
ON_DIGITS = {"labels": "labels.npy", "scale": "1/255", "domain": (0, 1), "radius": 0.01}
KEEPING = Feature("certify", "mnist.onnx", "digits.npy", ON_DIGITS | {"out": "results"})
FEATURES = {
    "inspect, or load": Feature("inspect", "model.onnx", None, {}),
    **{
        f"certify by {method}": on_image("certify", radius=RADIUS, method=method)
        for method in f"{BOUNDS} {ATTACKS} exact".split()
    },
    "distortion by crown": on_image("distortion", method="crown"),
    "distortion by exact": on_image("distortion", compare="none"),
    "distortion by interval, and clever": on_image("distortion", method="interval", compare="clever"),
    "verify": on_query("verify"),
    **{f"bounds by {method}": on_image("bounds", radius=RADIUS, method=method) for method in ("crown", "exact")},
    **{
        f"build and solve the LP in {solver}": on_query("verify", solver=solver, encoding="lp", attack=False)
        for solver in ("highs", "scip", "z3")
    },
    **{f"encode into {solver}": on_image("encode", solver=solver) for solver in ("scip", "z3")},
    **{f"transform {name}": on_image("distortion", transform=name, compare="none") for name in TRANSFORMS.split()},
    **{f"export .{suffix}": on_query("export", out=f"query.{suffix}") for suffix in ("smt2", "lp", "mps")},
    "write a certificate": PROVING,
    "check a certificate": Feature("check", "model.onnx", "proofs/*.cert", {}, PROVING),
    "digits: certify": Feature("certify", "mnist.onnx", "digits.npy", ON_DIGITS),
    "digits: certify into a folder": KEEPING,
    "digits: resume a finished folder": Feature("certify", "mnist.onnx", "digits.npy", KEEPING.options, KEEPING),
    "digits: report": Feature("report", None, "results", {"out": "report.html"}, KEEPING),
    "ResNet-18: inspect, or load": Feature("inspect", "resnet.onnx", None, {}),
    **{f"ResNet-18: certify by {name}": on_resnet(method=name) for name in ("interval", "crown", "exact", "pgd")},
    "ResNet-18: certify by crown, over the reals": on_resnet(method="crown", arithmetic="real"),
}


def encode(network: clearance.Network, image: str, solver: str, domain: tuple[float, float]) -> None:
    import pyscipopt
    import z3

    lower, upper = (np.clip(np.load(image) + change, *domain) for change in (-RADIUS, RADIUS))
    clearance.encode(network, lower, upper, into=z3.Solver() if solver == "z3" else pyscipopt.Model())


def call(feature: Feature, timeout: float) -> tuple[float, str]:
    """The seconds that the Python function takes in the current folder, and its answer."""
    from clearance.compiling import working_time

    network: Any = clearance.load(feature.model) if feature.model and feature.command != "inspect" else feature.model
    operand: Any = feature.operand_in(Path())
    function: Any = {
        "inspect": lambda: clearance.load(network),
        "certify": lambda **more: list(clearance.certify_all(network, operand, **more)),
        "distortion": partial(clearance.min_distortion, network, operand),
        "verify": partial(clearance.verify, network, operand),
        "bounds": partial(clearance.output_bounds, network, around=operand),
        "encode": partial(encode, network, operand),
        "export": partial(clearance.export, network, operand),
        "check": partial(clearance.check, operand, network),
        "report": partial(clearance.write_report, operand),
    }[feature.command]
    feature.clear(Path())
    start = working_time()
    found = function(**feature.keywords(timeout))
    seconds = working_time() - start
    answers = Counter(map(answer, found if isinstance(found, list) else [found]))
    return seconds, ", ".join(f"{count:,} " * (answers.total() > 1) + word for word, count in answers.items())


def answer(record: object) -> str:
    word, reason = getattr(record, "status", getattr(record, "verdict", "")), getattr(record, "reason", None)
    return f"{word} ({reason})" if reason else str(word)


def warm_call(name: str, folder: str, timeout: float) -> None:
    """The whole job of a process."""
    for place in (Path(folder).with_name("tiny"), folder):
        os.chdir(place)
        seconds, words = call(FEATURES[name], timeout if place is folder else min(timeout, 1))
    print(f"{seconds:.3f} | {words}")


def process(arguments: list[str], folder: Path, cap: float) -> tuple[str | None, float, int, str]:
    """Why it failed, if it did; then its seconds, its peak megabytes and the last line that it printed."""
    with tempfile.TemporaryFile("w+") as printed:
        start = time.perf_counter()
        child = subprocess.Popen(arguments, cwd=folder, stdout=printed, stderr=printed, start_new_session=True)
        stop = partial(os.killpg, child.pid, signal.SIGKILL)
        (alarm := threading.Timer(cap, stop)).start()
        try:
            _, child.returncode, usage = os.wait4(child.pid, 0)
        finally:
            alarm.cancel()
            if child.returncode is None:
                stop()
        seconds = time.perf_counter() - start
        printed.seek(0)
        last = ["", *printed.read().splitlines()][-1]
    failure = None if child.returncode == 0 else f"over {cap:g}" if seconds >= cap else f"failed: {last[:100]}"
    return failure, seconds, usage.ru_maxrss >> 10, last


def cells(name: str, folder: Path, cap: float) -> str:
    feature, timeout, command = FEATURES[name], cap / 5, "- | -"
    if feature.before:
        for place in {folder.with_name("tiny"), folder}:
            process(feature.before.arguments(place, cap), place, 4 * cap)
    if feature.command != "encode":
        feature.clear(folder)
        failure, seconds, megabytes, _ = process(feature.arguments(folder, timeout), folder, cap)
        command = f"{failure or f'{seconds:.2f}'} | {megabytes:,}"
        if failure:
            return f"{command} | - | -"
    script = f"import features; features.warm_call({name!r}, {str(folder)!r}, {timeout})"
    failure, _, _, last = process([sys.executable, "-c", script], Path(__file__).parent, 2 * cap)
    return f"{command} | {f'{failure} | -' if failure else last}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks rows")
    parser.add_argument("--cap", type=float, default=20, help="seconds for each command")
    parser.add_argument("--size", choices=SIZES)
    settings = parser.parse_args()
    sizes = [settings.size] if settings.size else SIZES
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, Path(__file__).with_name("generated.py"), settings.data, scratch], check=True)
        print("| Feature |", *(f"{size.title()}: command, s | MB | Python, s | Answer |" for size in sizes))
        print("|---" * (1 + 4 * len(sizes)) + "|")
        for name in filter(re.compile(settings.pattern).search, FEATURES):
            print(f"| {name} |", *(f"{cells(name, Path(scratch, size), settings.cap)} |" for size in sizes), flush=True)


if __name__ == "__main__":
    main()
