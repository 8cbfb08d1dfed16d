"""Each defence as stages for the training loop: which tensors to train, on what loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from clearance.errors import InputError
from clearance.models.training import losses
from clearance.models.training.chain import Chain
from clearance.models.training.data import Batch
from clearance.models.training.recipes import Defence, Recipe
from clearance.models.training.zonotope import Zonotope, least_margins

# The share of a stage over which `iterative` and `lp-dual` raise the radius, and `colt` changes loss.
_ITERATIVE_RAMP, _LP_DUAL_RAMP, _COLT_BLEND = 0.8, 0.3, 0.3
_COLT_L1, _COLT_STABILITY = 1e-5, 0.005


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    parameters: list[Tensor]
    # Of a batch, and of how much of the stage is done, from 0 to 1.
    loss: Callable[[Batch, float], Tensor]


@dataclass(frozen=True, eq=False)
class Defences:
    """One method for each defence, under its name."""

    chain: Chain
    recipe: Recipe
    generator: torch.Generator

    def stages(self) -> list[Stage]:
        stages: list[Stage] = getattr(self, self.recipe.defence.name.lower())()
        return stages

    def natural(self) -> list[Stage]:
        return self._only(lambda batch, _: cross_entropy(self.chain(batch.clean), batch.labels))

    def pgd(self) -> list[Stage]:
        return self._only(lambda batch, _: self._attacked(batch.box(self._radius), batch.labels, self._steps))

    def iterative(self) -> list[Stage]:
        def loss(batch: Batch, done: float) -> Tensor:
            # Steps keep their length, so their number grows with the radius.
            share = min(done / _ITERATIVE_RAMP, 1)
            return self._attacked(batch.box(share * self._radius), batch.labels, math.ceil(share * self._steps))

        return self._only(loss)

    def logit_pairing(self) -> list[Stage]:
        chain = self.chain

        def loss(batch: Batch, _: float) -> Tensor:
            shifts = torch.empty_like(batch.labels).random_(1, chain.classes, generator=self.generator)
            targets = (batch.labels + shifts) % chain.classes
            attacked = batch.box(self._radius).attack(
                chain, lambda scores: -cross_entropy(scores, targets), self._steps, self.generator
            )
            return losses.logit_pairing(chain(batch.clean), chain(attacked), batch.labels)

        return self._only(loss)

    def complement_entropy(self) -> list[Stage]:
        if self.chain.classes < 3:
            raise InputError(f"{Defence.COMPLEMENT_ENTROPY} needs three classes or more; choose another defence")
        return self._only(lambda batch, _: losses.complement_entropy(self.chain(batch.clean), batch.labels))

    def prototype(self) -> list[Stage]:
        chain, last = self.chain, self.chain.layers[-1]
        centres = torch.empty_like(last.weight).normal_(generator=self.generator)

        def loss(batch: Batch, _: float) -> Tensor:
            features = chain.features(batch.clean)
            conformity = losses.prototype_conformity(features, centres, batch.labels)
            return cross_entropy(last(features), batch.labels) + conformity

        return [
            Stage("cross-entropy", chain.parameters(), self.natural()[0].loss),
            Stage("prototypes", [*chain.parameters(), centres], loss),
        ]

    def distillation(self) -> list[Stage]:
        student = self.chain
        teacher = student.copied_to(self.generator.device)

        def teach(batch: Batch, _: float) -> Tensor:
            return cross_entropy(teacher(batch.clean) / losses.TEMPERATURE, batch.labels)

        def learn(batch: Batch, _: float) -> Tensor:
            return losses.distillation(student(batch.clean), teacher(batch.clean))

        return [Stage("teacher", teacher.parameters(), teach), Stage("student", student.parameters(), learn)]

    def lp_dual(self) -> list[Stage]:
        def loss(batch: Batch, done: float) -> Tensor:
            box = batch.box(self._radius * min(0.1 + 0.9 * done / _LP_DUAL_RAMP, 1))
            return losses.worst_case(least_margins(self.chain, box, batch.labels, self.generator), batch.labels)

        return self._only(loss)

    def colt(self) -> list[Stage]:
        """Stage k freezes k layers, and trains the rest against attacks in the zonotope that those give."""
        return [
            Stage(f"layer {depth}", self.chain.parameters(depth), partial(self._layerwise, depth))
            for depth in range(len(self.chain.layers))
        ]

    def _layerwise(self, depth: int, batch: Batch, done: float) -> Tensor:
        layers, labels = self.chain.layers, batch.labels
        remaining = len(layers) - 1 - depth
        box = batch.box(self._radius * 1.05 * 1.1**remaining)
        before = box.through(layers[: max(depth - 1, 0)], self.generator)
        zonotope = before.through(layers[depth - 1 : depth], self.generator) if depth else box
        loss = self._attacked(zonotope, labels, self._steps)
        if done < _COLT_BLEND:
            earlier = self._attacked(before, labels, self._steps) if depth else self.natural()[0].loss(batch, done)
            loss = torch.lerp(earlier, loss, done / _COLT_BLEND)
        if remaining:
            bounds = zonotope.bounds(layers[depth], self.generator)
            loss = loss + _COLT_STABILITY * 1.5**depth * losses.instability(*bounds)
        return loss + _COLT_L1 * sum(layer.weight.abs().sum() for layer in layers[depth:])

    def _attacked(self, zonotope: Zonotope, labels: Tensor, steps: int) -> Tensor:
        loss = partial(cross_entropy, target=labels)
        return loss(self.chain(zonotope.attack(self.chain, loss, steps, self.generator), len(zonotope.relaxed)))

    def _only(self, loss: Callable[[Batch, float], Tensor]) -> list[Stage]:
        return [Stage(self.recipe.defence, self.chain.parameters(), loss)]

    @property
    def _radius(self) -> float:
        return self.recipe.radius or 0.0

    @property
    def _steps(self) -> int:
        return self.recipe.steps or 0
