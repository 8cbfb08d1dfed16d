"""Random ONNX graphs over the supported operators, with badly scaled weights."""

from dataclasses import dataclass

import numpy as np
import onnx

from support.models import model, node

ML = {"domain": "ai.onnx.ml"}


def step(op, operands="", **attributes):
    """An operand is a constant's name, `?` for any earlier tensor, or `-` for none."""
    return op, operands, attributes


def flat(*steps):
    return [step("Flatten"), *steps, step("Reshape", "shape")]


SPREAD, HALVE = step("Expand", "shape"), step("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
CONV, NORM = step("Conv", "K c", pads=[1] * 4), step("BatchNormalization", "g c m v")

# Each move keeps the shape. These keep small dyadic numbers dyadic, so that exact ties can be asked about.
EXACT_LINEAR = [
    [CONV],
    [CONV, step("Mul", "p"), step("Add", "q")],
    [step("ConvTranspose", "K c", pads=[1] * 4)],
    flat(step("Gemm", "W b", alpha=0.5, beta=2.0, transB=1)),
    flat(step("Mul", "s"), step("MatMul", "W"), step("Add", "b")),
    [step("MatMul", "V")],
    *([step(op, name)] for op in ("Add", "Sub") for name in "?e"),
    [step("Mul", "e")],
    [step("Sum", "? p ?")],
    [step("Neg"), step("Transpose", perm=[0, 1, 3, 2])],
    [step("ReduceSum", "last"), SPREAD, step("Sub", "?")],
    [step("Gather", "picks", axis=2), step("Add", "?")],
    [step("GatherElements", "places", axis=3)],
    [step("GatherND", "origin"), step("Unsqueeze", "origin")],
    [step("Squeeze", "origin"), step("Identity"), step("Dropout"), step("Unsqueeze", "origin")],
    [step("Pad", "shift s")],
    [step("Pad", "wider", mode="reflect"), step("Slice", "origin side last")],
    [step("Concat", "?", axis=3), step("Slice", "origin twice last two")],
    [step("Tile", "double"), step("SpaceToDepth", blocksize=2), step("Split", "quarter", axis=1)],
    [step("Tile", "deep"), step("DepthToSpace", blocksize=2), HALVE],
    [step("Where", "mask ?")],
    [step("Cast", to=11), step("CastLike", "s")],
    [step("Resize", "- up", mode="nearest"), step("Slice", "side twice last")],
]
INEXACT_LINEAR = [
    [NORM],
    [CONV, NORM, step("Add", "?")],
    [step("Div", "e")],
    flat(step("MatMul", "W"), step("Div", "s")),
    [step("Mean", "? e")],
    [step("AveragePool", kernel_shape=[3, 3], pads=[1] * 4)],
    [step("GlobalAveragePool"), step("Sub", "?")],
    [step("ReduceMean", axes=[2]), step("Add", "?")],
    [step("Resize", "- up", mode="linear"), step("Slice", "origin twice last two")],
    flat(step("Scaler", offset=[0.3], scale=[1.7], **ML)),
    flat(step("ArrayFeatureExtractor", "order", **ML)),
]
PIECEWISE = [
    *[[step("Relu")]] * 4,
    [step("LeakyRelu", alpha=0.25)],
    [step("PRelu", "p")],
    [step("Clip", "low high")],
    [step("Clip", "- s")],
    [step("Abs"), step("Sub", "p")],
    *([step(op, name)] for op in ("Min", "Max") for name in "?e"),
    [step("HardSigmoid", alpha=0.5)],
    *([step("Pad", "apron", mode=mode), step("MaxPool", kernel_shape=[2, 2])] for mode in ("edge", "constant")),
    [step("GlobalMaxPool"), step("Sub", "?")],
    *([step(op, axes=[3]), step("Sub", "?")] for op in ("ReduceMax", "ReduceMin")),
]
CURVED = [[step("Sigmoid")], [step("Tanh")], [step("Elu", alpha=1.7)]]
HEADS = ["Identity", "Identity", "Sigmoid", "Softmax", "LogSoftmax"]


@dataclass
class Specimen:
    """A model from "x" to "y", and a box of float32 numbers."""

    model: onnx.ModelProto
    lower: np.ndarray
    upper: np.ndarray


def random_specimen(rng, family):
    """`planar` and `curved` models first project their inputs on a plane. `dyadic` ones have tiny weights."""
    is_dyadic, decades = family == "dyadic", rng.choice([0, 1, 3])

    def numbers(*shape):
        if is_dyadic:
            return rng.choice([-2, -1, -0.5, 0.5, 1, 2], shape)
        return (rng.normal(size=shape) * 10.0 ** rng.uniform(-decades, decades, shape)).astype(np.float32)

    shapes = [(1, 1, 2, 2), (1, 2, 2, 2), (1, 4, 3, 3)]
    shape = shapes[rng.choice(3, p=[0.6, 0.36, 0.04]) if family == "planar" else 0]
    inputs, size = rng.choice([2, 3] if family != "planar" else [2, 2, 3, 5]), int(np.prod(shape))
    lower = numbers(inputs).astype(np.float32)
    upper = (lower + abs(numbers(inputs)) * (rng.random(inputs) < 0.95)).astype(np.float32)

    # The first bias puts the kinks of the first layer inside the box.
    plane = np.eye(inputs) if is_dyadic else numbers(inputs, 2)
    spread = numbers(plane.shape[1], size)
    shares = rng.choice([0, 0.25, 0.5, 1], (size, inputs))
    bias = -np.einsum("si,ip,ps->s", lower + shares * (upper - lower), plane, spread)
    constants = {"plane": plane, "spread": spread, "bias": bias, "read": numbers(size, 3), "shape": shape}
    nodes = [node("MatMul", "x plane", "t"), node("Gemm", "t spread bias", "u"), node("Reshape", "u shape", "t0")]

    linear = EXACT_LINEAR if is_dyadic else EXACT_LINEAR + INEXACT_LINEAR
    layers = [rng.choice(["bent", "linear"], p=[0.4, 0.6]) for _ in range(rng.integers(1, 5))]
    tensors = ["t0"]
    for depth, layer in enumerate(["curved" if family == "curved" else "bent", *layers]):
        moves = {"linear": linear, "bent": PIECEWISE, "curved": CURVED}[layer]
        own, current = _constants(rng, numbers, shape), tensors[-1]
        for op, operands, attributes in moves[rng.integers(len(moves))]:
            names = [current]
            for name in operands.split():
                if name in own:
                    constants[f"{name}{depth}_"] = own[name]
                names.append({"?": str(rng.choice(tensors)), "-": "", "shape": name}.get(name, f"{name}{depth}_"))
            names[:2] = names[1::-1] if op == "Where" else names[:2]
            current = f"n{len(nodes)}"
            nodes.append(node(op, names, [current, *[f"{current}rest"] * (op == "Split")], **attributes))
        tensors.append(current)
    head = rng.choice(HEADS) if family == "curved" else "Identity"
    nodes += [node("Flatten", tensors[-1], "f"), node("MatMul", "f read", "z"), node(head, "z", "y")]
    return Specimen(model(nodes, {"x": (1, int(inputs))}, {"y": (1, 3)}, constants, opset=15), lower, upper)


def _constants(rng, numbers, shape):
    _, channels, side, _ = shape
    size = channels * side * side
    shapes = {"K": (channels, channels, 3, 3), "W": (size, size), "V": (side, side), "b": (size,), "s": ()}
    shapes |= {"e": shape} | dict.fromkeys("pq", (channels, 1, 1)) | dict.fromkeys("gcm", (channels,))
    low, high = np.sort(numbers(2))
    return {name: numbers(*each) for name, each in shapes.items()} | {
        "v": abs(numbers(channels)),
        "low": low,
        "high": high,
        "mask": rng.random(shape) < 0.5,
        "picks": rng.integers(side, size=side),
        "places": rng.integers(side, size=shape),
        "order": rng.permutation(size),
        "shift": [0, 0, 1, -1, 0, 0, -1, 1],
        "apron": [0, 0, 0, 0, 0, 0, 1, 1],
        "wider": [0, 0, 0, 1, 0, 0, 0, 0],
        "up": [1.0, 1, 1, 2],
        "double": [1, 1, 2, 2],
        "deep": [1, 4, 1, 1],
        "quarter": [channels, 3 * channels],
        "origin": [0],
        "two": [2],
        "last": [3],
        "side": [side],
        "twice": [2 * side],
    }
