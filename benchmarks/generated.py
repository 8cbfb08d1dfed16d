"""The seeded models, inputs and queries that `features.py` times.

    python benchmarks/generated.py DATA FOLDER

It writes `tiny/` and `large/` in FOLDER, with the same file names in each.
"""

import gzip
import math
import shutil
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RADIUS = 1 / 255
CLASSES = 10


class Builder:
    """A classifier of colour images, with random weights that keep every layer's values of about one size."""

    def __init__(self, side: int) -> None:
        self._random = np.random.default_rng(side)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.image = self._random.uniform(0.1, 0.9, (1, 3, side, side)).astype(np.float32)
        self.last = "image"

    def add(self, operator: str, *operands: Any, **attributes: Any) -> None:
        """Apply it to the last tensor and then the operands, each a tensor's name or a constant."""
        names = [self.last]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"constant{len(self._constants)}")
            if not isinstance(operand, str):
                self._constants.append(numpy_helper.from_array(operand.astype(np.float32), names[-1]))
        self.last = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [self.last], **attributes))

    def dense(self, sources: int, width: int, first_bias: float = 0.0) -> None:
        self.add("Gemm", self._weights(width, sources), first_bias * np.eye(width)[0], transB=1)

    def convolve(self, channels: int, filters: int, window: int, stride: int = 1) -> None:
        weights = self._weights(filters, channels, window, window)
        self.add("Conv", weights, strides=[stride] * 2, pads=[window // 2] * 4)
        scale, variance = self._random.uniform(0.6, 1, filters), self._random.uniform(1, 1.5, filters)
        shift, mean = self._random.normal(0, 0.1, (2, filters))
        self.add("BatchNormalization", scale, shift, mean, variance)

    def save(self, model: Path, image: Path) -> None:
        source = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, self.image.shape)
        scores = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, (1, CLASSES))
        graph = helper.make_graph(self._nodes, "generated", [source], [scores], self._constants)
        onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)]), model)
        np.save(image, self.image)

    def _weights(self, *shape: int) -> Any:
        return self._random.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))


def classifier(side: int, filters: list[int], widths: list[int], lead: float) -> Builder:
    """`lead` is added to the score of class 0."""
    net, channels = Builder(side), 3
    for count in filters:
        net.convolve(channels, count, 5, stride=2)
        net.add("Relu")
        channels, side = count, side // 2
    net.add("Flatten")
    for sources, width in zip([channels * side**2, *widths], widths, strict=False):
        net.dense(sources, width)
        net.add("Relu")
    net.dense(widths[-1], CLASSES, lead)
    return net


def resnet_18(side: int) -> Builder:
    """With the stem that is usual for CIFAR-10 at a side of 32, and otherwise that for ImageNet."""
    net, channels = Builder(side), 64
    net.convolve(3, channels, *((3, 1) if side == 32 else (7, 2)))
    net.add("Relu")
    if side != 32:
        net.add("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        entrance, stride = net.last, filters // channels
        net.convolve(channels, filters, 3, stride)
        net.add("Relu")
        net.convolve(filters, filters, 3)
        residual, net.last = net.last, entrance
        if stride > 1:
            net.convolve(channels, filters, 1, stride)
        net.add("Add", residual)
        net.add("Relu")
        channels = filters
    net.add("GlobalAveragePool")
    net.add("Flatten")
    net.dense(channels, CLASSES)
    return net


def query(image: Any) -> str:
    """Can some class reach class 0 within the radius?"""
    lines = [f"(declare-const X_{at} Real)" for at in range(image.size)]
    lines += [f"(declare-const Y_{at} Real)" for at in range(CLASSES)]
    for at, value in enumerate(image.ravel().tolist()):
        lines += [f"(assert (>= X_{at} {value - RADIUS}))", f"(assert (<= X_{at} {value + RADIUS}))"]
    rivals = " ".join(f"(and (>= Y_{rival} Y_0))" for rival in range(1, CLASSES))
    return "\n".join([*lines, f"(assert (or {rivals}))\n"])


def write(folder: Path, data: Path, net: Builder, resnet_side: int, digit_count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    net.save(folder / "model.onnx", folder / "image.npy")
    (folder / "query.vnnlib").write_text(query(net.image))
    resnet_18(resnet_side).save(folder / "resnet.onnx", folder / "photo.npy")
    shutil.copy(str(files("clearance.models") / "pgd.onnx"), folder / "mnist.onnx")
    for name, source, offset, size in (("digits", "images-idx3", 16, 784), ("labels", "labels-idx1", 8, 1)):
        content = gzip.decompress((data / "mnist" / f"train-{source}-ubyte.gz").read_bytes())
        np.save(folder / name, np.frombuffer(content, np.uint8, offset=offset).reshape(-1, size)[:digit_count])


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    # Each lead is a little less than CROWN needs, so that the query holds but takes a search.
    write(out / "tiny", data, classifier(8, [], [24, 24], lead=2.126), 32, 10)
    write(out / "large", data, classifier(32, [24, 48], [200, 100], lead=1.96), 224, 60_000)
