"""What attacks leave of a network's accuracy. These are upper estimates: `clearance certify` gives proofs."""

from functools import partial

import torch
from torch import Tensor

from clearance.models.training.chain import Chain
from clearance.models.training.data import Examples

ATTACKED_INPUTS = 1000
_BATCH_SIZE = 100


def accuracy(chain: Chain, examples: Examples) -> float:
    batches = (examples.batch(chain, indices) for indices in torch.arange(len(examples)).split(_BATCH_SIZE))
    return sum(int((chain(batch.clean).argmax(dim=1) == batch.labels).sum()) for batch in batches) / len(examples)


def latent_robustness(
    chain: Chain, examples: Examples, radius: float, *, count: int = ATTACKED_INPUTS, steps: int = 40, seed: int = 0
) -> list[float]:
    """The share of inputs that survive an attack on the input, then on each hidden layer's zonotope in turn.

    It takes up to `count` inputs, evenly spread. Each zonotope holds the image of the one before, so an input
    that is lost stays lost. A latent example need not come from any input.
    """
    generator = torch.Generator(chain.layers[0].weight.device).manual_seed(seed)
    chosen = torch.linspace(0, len(examples) - 1, min(count, len(examples)), dtype=torch.float64).round().long()
    examples.check_fit(chain)
    survivors = [0] * len(chain.layers)
    for indices in chosen.split(_BATCH_SIZE):
        batch = examples.batch(chain, indices)
        zonotope, survives = batch.box(radius), chain(batch.clean).argmax(dim=1) == batch.labels
        for depth in range(len(chain.layers)):
            if depth:
                zonotope = zonotope.through([chain.layers[depth - 1]], generator)
            point = zonotope.attack(chain, partial(_rival_lead, labels=batch.labels), steps, generator)
            survives &= chain(point, depth).argmax(dim=1) == batch.labels
            survivors[depth] += int(survives.sum())
    return [number / len(chosen) for number in survivors]


def _rival_lead(scores: Tensor, labels: Tensor) -> Tensor:
    """Unlike cross-entropy, this keeps its gradient where the softmax saturates."""
    rivals = scores.scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
    return rivals.sum() - scores.gather(1, labels[:, None]).sum()
