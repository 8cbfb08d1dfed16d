"""Prove that a network controller keeps a cart near its mark for three steps, in Z3 and in SCIP.

The state is (position, velocity). Each step adds half the velocity to the position, and half the
controller's force to the velocity.
"""

import pyscipopt
import z3
from onnx import parser

import clearance

STEPS = 3
START = 0.5  # Each state variable starts within this distance of zero...
BOX = 1.0  # ...must stay within this one, where the controller is encoded...
GOAL = 0.8  # ...and the position must end within this one.

CONTROLLER = """
<ir_version: 10, opset_import: ["": 13]>
controller (float[1, 2] state) => (float[1, 1] force)
<float[2, 2] W = {1, 1.5, 1, 1.5}, float[2] b = {1, -1}, float[1, 2] V = {-1, 1}, float[1] c = {1}>
{
    z = Gemm <transB = 1> (state, W, b)
    h = Relu (z)
    force = Gemm <transB = 1> (h, V, c)
}
"""


def unroll(network, solver, state, gain):
    """The final position, and for each step the obligation that its state is in the box."""
    obligations = []
    for _ in range(STEPS):
        step = clearance.encode(network, -BOX, BOX, into=solver, inputs=state)
        obligations.append(step.obligation)
        position, velocity = state
        state = [position + 0.5 * velocity, velocity + 0.5 * gain * step.outputs[0]]
    return state[0], obligations


def safe_in_z3(network, gain=1.0, goal=GOAL):
    solver, state = z3.Solver(), z3.Reals("position velocity")
    solver.add([z3.And(value >= -START, value <= START) for value in state])
    position, obligations = unroll(network, solver, state, gain)
    solver.add(z3.Or(position >= goal, position <= -goal, z3.Not(z3.And(obligations))))
    return solver.check() == z3.unsat


def safe_in_scip(network, gain=1.0, goal=GOAL):
    model = pyscipopt.Model()
    model.hideOutput()
    state = [model.addVar(name, lb=-START, ub=START) for name in ("position", "velocity")]
    position, obligations = unroll(network, model, state, gain)
    right, left = model.addVar("right", "B"), model.addVar("left", "B")
    model.addConsIndicator(position >= goal, right)
    model.addConsIndicator(position <= -goal, left)
    model.addCons(right + left + pyscipopt.quicksum(1 - inside for inside in obligations) >= 1)
    model.optimize()
    return model.getStatus() == "infeasible"


if __name__ == "__main__":
    controller = clearance.load(parser.parse_model(CONTROLLER))
    for name, safe in (("Z3", safe_in_z3), ("SCIP", safe_in_scip)):
        print(f"{name}: as built, {'safe' if safe(controller) else 'not proved'}")
        # The goal is out of reach here, so only the obligations stand between this and a false proof.
        escapes = not safe(controller, gain=-2.0, goal=100.0)
        print(f"{name}: motor reversed, {'leaves the box' if escapes else 'safe'}")
