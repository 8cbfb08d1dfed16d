"""Find provably minimal distortions for the bundled MNIST digits."""

from importlib.resources import files

import numpy as np

import clearance

bundled = files("clearance.models")
net = clearance.load(bundled / "natural.onnx")
digits, labels = np.load(bundled / "digits.npy"), np.load(bundled / "digit_labels.npy")

# One input: a proved lower bound, and a witness just above it that fools the model.
result = clearance.min_distortion(net, digits[7], norm="inf", domain=(0, 1))
print(result)
print("The witness changes a pixel by up to", abs(result.witness - digits[7]).max())

# Any radius below the bound is safe, and the witness's own radius is not.
for radius in (0.9 * result.lower, result.upper):
    print(f"At {radius:.4f}:", clearance.certify(net, digits[7], radius=radius, domain=(0, 1)).status)

# Many inputs, on all cores, with two relaxations beside the exact answer.
run = clearance.min_distortions(net, digits[:4], labels=labels[:4], domain=(0, 1), compare=["interval", "crown"])
for record in run:
    print(f"{record.label} becomes {record.adversarial_label} at {record.upper:.4f}")
print(run.summary)
