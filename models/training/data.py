"""Labelled inputs, and the batches that a loss receives."""

import math
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clearance.errors import InputError
from clearance.models.training.architecture import Shape
from clearance.models.training.chain import Chain
from clearance.models.training.zonotope import Zonotope


@dataclass(frozen=True, eq=False)
class Examples:
    # Flat rows.
    inputs: Tensor
    labels: Tensor
    # Of one input.
    shape: Shape
    lower: Tensor
    upper: Tensor

    @classmethod
    def of(
        cls, inputs: ArrayLike, labels: ArrayLike, domain: tuple[ArrayLike, ArrayLike] = (-torch.inf, torch.inf)
    ) -> "Examples":
        """One input for each entry of the first axis, with its class number. No attack leaves the domain."""
        values, classes = torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels)
        if values.ndim < 2 or not values.numel() or classes.shape != values.shape[:1]:
            raise InputError(f"{tuple(classes.shape)} labels for {tuple(values.shape)} inputs; give one for each")
        if (classes != classes.long().abs()).any():
            raise InputError("labels are class numbers, counted from 0")
        rows = values.flatten(1)
        lower, upper = (torch.tensor(end, dtype=torch.float32).flatten() for end in domain)
        if not (rows.isfinite() & (rows >= lower) & (rows <= upper)).all():
            raise InputError("the inputs must be finite, and inside the domain")
        return cls(rows, classes.long(), tuple(values.shape[1:]), lower, upper)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def check_fit(self, chain: Chain) -> None:
        if self.inputs.shape[1] != math.prod(chain.shape) or self.classes > chain.classes:
            raise InputError(
                f"the network takes the shape {chain.shape} to {chain.classes} classes, "
                f"but the data has the shape {self.shape} and {self.classes} classes; use another network"
            )

    def batch(self, chain: Chain, indices: Tensor) -> "Batch":
        """On the chain's device."""
        tensors = self.inputs[indices], self.labels[indices], self.lower, self.upper
        return Batch(chain, *(tensor.to(chain.layers[0].weight.device) for tensor in tensors))


@dataclass(frozen=True, eq=False)
class Batch:
    chain: Chain
    inputs: Tensor
    labels: Tensor
    lower: Tensor
    upper: Tensor

    @property
    def clean(self) -> Tensor:
        return self.chain.standardised(self.inputs)

    def box(self, radius: float) -> Zonotope:
        lower, upper = (self.inputs - radius).maximum(self.lower), (self.inputs + radius).minimum(self.upper)
        return Zonotope.box(self.chain.standardised(lower), self.chain.standardised(upper))
