"""The zonotope that a box becomes in a hidden layer, and attacks inside it.

Its bounds are those of Wong and Kolter's greedy dual. They steer training and prove nothing: they are
rounded, and for wide layers estimated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from clearance.models.training.chain import Chain, Layer

# Exact bounds cost a pass an unstable neuron. In a wider layer, random projections estimate them.
WIDEST_EXACT = 128
_PROJECTIONS = 50


@dataclass(frozen=True, eq=False)
class Relaxed:
    """A layer whose ReLUs are replaced by `slope * z + height * (1 + e)`, with each e in [-1, 1]."""

    layer: Layer
    slope: Tensor
    height: Tensor

    @classmethod
    def between(cls, layer: Layer, lower: Tensor, upper: Tensor) -> "Relaxed":
        below, above = (-lower).relu(), upper.relu()
        slope = above / (above + below).clamp(min=1e-12)
        return cls(layer, slope, slope * below / 2)


@dataclass(frozen=True, eq=False)
class Zonotope:
    """One for each input of a batch: the box `middle` +- `reach`, taken through some relaxed layers.

    The matrix of generators is never formed. A point is given by its errors e: the box's, then each layer's.
    """

    middle: Tensor
    reach: Tensor
    # The box around the zonotope, as `centre` +- `hull`.
    centre: Tensor
    hull: Tensor
    relaxed: tuple[Relaxed, ...] = ()

    @classmethod
    def box(cls, lower: Tensor, upper: Tensor) -> "Zonotope":
        middle, reach = (lower + upper) / 2, (upper - lower) / 2
        return cls(middle, reach, middle, reach)

    def through(self, layers: Sequence[Layer], generator: torch.Generator | None) -> "Zonotope":
        """After each of these layers and its ReLU. With no generator, no bound is estimated."""
        zonotope = self
        for layer in layers:
            lower, upper = zonotope.bounds(layer, generator)
            step = Relaxed.between(layer, lower, upper)
            centre, hull = (step.slope * ends / 2 + step.height for ends in (upper + lower, upper - lower))
            zonotope = Zonotope(self.middle, self.reach, centre, hull, (*zonotope.relaxed, step))
        return zonotope

    def bounds(self, layer: Layer, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """A range for each of the next layer's neurons. It is the tightest wherever it includes zero.

        Only there does it shape the relaxation, and in a robust network that is a small part of the work.
        """
        centre, extent = layer(self.centre), layer.apply(self.hull, layer.weight.abs())
        if self.relaxed and generator is not None and layer.size > WIDEST_EXACT:
            extent = self._estimated_extent(layer, generator)
        elif self.relaxed and (unsure := extent > centre.abs()).any():
            inputs, neurons = unsure.nonzero().T
            rows = layer.rows(neurons)[:, None]
            extent = extent.index_put((inputs, neurons), self.extent(rows, inputs)[:, 0])
        return centre - extent, centre + extent

    def extent(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """How far each of `rows[i]` times a point can be from its centre, in the zonotope `inputs[i]`."""

        def chosen(values: Tensor) -> Tensor:
            return values.index_select(0, inputs)[:, None]

        total = rows.new_zeros(())
        for step in reversed(self.relaxed):
            total = total + (rows.abs() * chosen(step.height)).sum(dim=2)
            rows = step.layer.transposed(rows * chosen(step.slope))
        return total + (rows.abs() * chosen(self.reach)).sum(dim=2)

    def _estimated_extent(self, layer: Layer, generator: torch.Generator) -> Tensor:
        """A sum weighted by Cauchy variables is one too, and its median size is the L1 norm of the terms."""

        def noise(sizes: Tensor) -> Tensor:
            angles = sizes.new_empty(_PROJECTIONS, *sizes.shape).uniform_(-1, 1, generator=generator)
            return sizes * (angles * (torch.pi / 2)).tan()

        moves = noise(self.reach)
        for step in self.relaxed:
            moves = step.slope * step.layer.apply(moves, step.layer.weight) + noise(step.height)
        return layer.apply(moves, layer.weight).abs().median(dim=0).values

    def point(self, errors: Sequence[Tensor]) -> Tensor:
        values = torch.addcmul(self.middle, self.reach, errors[0])
        for step, error in zip(self.relaxed, errors[1:], strict=True):
            values = step.slope * step.layer(values) + step.height * (1 + error)
        return values

    def attack(self, chain: Chain, loss: Callable[[Tensor], Tensor], steps: int, generator: torch.Generator) -> Tensor:
        """A point where the loss of the remaining layers' scores is high. In a plain box this is PGD."""
        sizes = [self.reach, *(step.height for step in self.relaxed)]
        errors = [torch.empty_like(size).uniform_(-1, 1, generator=generator).requires_grad_() for size in sizes]
        for _ in range(steps):
            gradients = torch.autograd.grad(loss(chain(self.point(errors), len(self.relaxed))), errors)
            with torch.no_grad():
                for error, gradient in zip(errors, gradients, strict=True):
                    error.add_(gradient.sign(), alpha=2.5 / steps).clamp_(-1, 1)
        with torch.no_grad():
            return self.point(errors)


def least_margins(chain: Chain, box: Zonotope, labels: Tensor, generator: torch.Generator | None) -> Tensor:
    """Lower bounds on how far the label's score lies above each class's, its own being zero."""
    last, zonotope = chain.layers[-1], box.through(chain.layers[:-1], generator)
    scores = last(zonotope.centre)
    rows = last.weight[labels, None] - last.weight
    return (
        scores.gather(1, labels[:, None]) - scores - zonotope.extent(rows, torch.arange(len(rows), device=rows.device))
    )
