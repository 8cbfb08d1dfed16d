"""Runs each search once, so that no instance spends the competition's time on compiling kernels."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import clearance

rng = np.random.default_rng(0)
shapes = {"K": (8, 1, 3, 3), "U": (8 * 22 * 22, 64), "V": (64, 2)}
weights = [numpy_helper.from_array(rng.normal(0, 0.2, shape).astype("f"), name) for name, shape in shapes.items()]
steps = [("Conv", "K"), ("Relu",), ("Flatten",), ("MatMul", "U"), ("Relu",), ("MatMul", "V")]
nodes = [helper.make_node(name, [f"t{at}", *rest], [f"t{at + 1}"]) for at, (name, *rest) in enumerate(steps)]
ports = [
    helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
    for name, shape in [("t0", (1, 1, 24, 24)), ("t6", (1, 2))]
]
graph = helper.make_graph(nodes, "warm-up", ports[:1], ports[1:], weights)
network = clearance.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))

x, y = clearance.variables(network)
# Few free inputs, then ever more unstable neurons. The levels are too close for bounds alone.
for radii in (np.arange(576) % 150 == 60, *(np.full(576, radius) for radius in (0.002, 0.03, 0.2))):
    lower, upper = 0.5 - radii.reshape(24, 24), 0.5 + radii.reshape(24, 24)
    points = rng.uniform(lower, upper, (500, 24, 24))
    highest = max(network.run(point)["t6"][0, 0] for point in points)
    for level in (highest + 0.2 * radii.max(), highest + 200 * radii.mean(), highest + 400 * radii.mean()):
        clearance.verify(network, x.between(lower, upper) & (y[0] >= level), timeout=1, attack=False)
