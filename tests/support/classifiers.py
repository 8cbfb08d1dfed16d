"""Classifiers whose minimal distortions are known in closed form, and files to go with them."""

import numpy as np
import onnx
import onnxruntime

from support.models import mlp, random_mlp


def largest_feature(size=3):
    """Predicts the index of its largest input. The least L-inf change is half of that input's lead."""
    return mlp([np.eye(size)])


def predicted(model, point):
    """By ONNX Runtime alone."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return int(session.run(None, {session.get_inputs()[0].name: point})[0].argmax())


def saved(folder, model, inputs):
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "inputs.npy", np.asarray(inputs, np.float32))
    return folder / "model.onnx", folder / "inputs.npy"


def random_task(folder, count):
    """The files of a small ReLU network and its inputs. At radius 0.1 some are robust and some are not."""
    return saved(folder, random_mlp(1, [6, 12, 12, 3]), np.random.default_rng(0).normal(size=(count, 6)))


def answers(records):
    """What must not depend on where or in how many sittings JSON records were made."""
    return [{name: value for name, value in record.items() if name != "seconds"} for record in records]


def write_batch(folder, rows="model.onnx,half.vnnlib,30\nmodel.onnx,two.vnnlib,30\n"):
    """For y = relu(x) on [0, 1], `half.vnnlib` asks for y >= 0.5, and `two.vnnlib` for y >= 2."""
    onnx.save(mlp([[[1.0]]], last="Relu"), folder / "model.onnx")
    for name, least in [("half", 0.5), ("two", 2.0)]:
        (folder / f"{name}.vnnlib").write_text(
            "(declare-const X_0 Real) (declare-const Y_0 Real)\n"
            f"(assert (>= X_0 0.0)) (assert (<= X_0 1.0)) (assert (>= Y_0 {least}))\n"
        )
    (folder / "instances.csv").write_text(rows)
    return folder / "instances.csv"
