"""The defences' losses, each the mean over a batch."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

PAIRING_WEIGHT = 0.5
GUIDANCE = 1 / 3
TEMPERATURE = 100.0


def logit_pairing(clean: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
    both = (cross_entropy(clean, labels) + cross_entropy(attacked, labels)) / 2
    return both + PAIRING_WEIGHT * (clean - attacked).square().mean()


def complement_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    """Least when the label is certain and the other classes are equally likely. Needs three classes."""
    others = _other_classes(scores, labels).log_softmax(dim=1)
    entropy = -(others.exp() * others).sum(dim=1) / math.log(others.shape[1])
    guide = (-GUIDANCE * cross_entropy(scores, labels, reduction="none")).exp()
    return -(guide * entropy).mean()


def prototype_conformity(features: Tensor, centres: Tensor, labels: Tensor) -> Tensor:
    """Draws features to their class's centre, and drives both away from the other centres."""
    to_centres = torch.cdist(features, centres, compute_mode="donot_use_mm_for_euclid_dist")
    between = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
    own = to_centres.gather(1, labels[:, None])
    return own.mean() - _other_classes(to_centres + between[labels], labels).mean()


def distillation(scores: Tensor, teacher_scores: Tensor) -> Tensor:
    return cross_entropy(scores / TEMPERATURE, (teacher_scores / TEMPERATURE).softmax(dim=1))


def worst_case(least_margins: Tensor, labels: Tensor) -> Tensor:
    """At least the cross-entropy at any point for which the margins hold."""
    return cross_entropy(-least_margins, labels)


def instability(lower: Tensor, upper: Tensor) -> Tensor:
    """Twice the area of the triangles that relax these ReLUs."""
    return ((-lower).relu() * upper.relu()).sum(dim=1).mean()


def _other_classes(values: Tensor, labels: Tensor) -> Tensor:
    return values[one_hot(labels, values.shape[1]) == 0].reshape(len(values), -1)
