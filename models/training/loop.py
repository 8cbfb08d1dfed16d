"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from clearance.errors import InputError
from clearance.models.training.architecture import DEFAULT_LAYERS, plan
from clearance.models.training.chain import Chain, Layer
from clearance.models.training.data import Examples
from clearance.models.training.defences import Defences
from clearance.models.training.recipes import Recipe

# The shares of a stage over which the learning rate rises from zero, and falls back to it.
_WARMING, _COOLING = 0.05, 0.5
_FEW_INPUTS = 32
# Inputs whose largest size is outside this range are standardised first.
_WELL_SCALED = (0.25, 4.0)


@dataclass(frozen=True)
class Progress:
    stage: str
    # Of the whole training, from 0 to 1.
    done: float
    loss: float


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def new_chain(examples: Examples, layers: str = DEFAULT_LAYERS, seed: int = 0) -> Chain:
    """An untrained network for these examples."""
    if examples.labels.min() == examples.labels.max():
        raise InputError("every input has the same label; training needs two classes or more")
    generator, standard = torch.Generator().manual_seed(seed), None
    planned = plan(layers, examples.shape, examples.classes)
    least, most = torch.aminmax(examples.inputs)
    if not _WELL_SCALED[0] <= max(-float(least), float(most)) <= _WELL_SCALED[1]:
        # An image's pixels share their units. A table's columns need not.
        axis = 0 if len(examples.shape) == 1 else None
        deviation, mean = (part.expand(examples.inputs.shape[1]) for part in torch.std_mean(examples.inputs, axis))
        standard = mean, deviation.where(deviation > 0, 1)
    chain = Chain([Layer.random(geometry, generator) for geometry in planned], examples.shape, standard)
    return chain.shifted(-examples.inputs.mean(dim=0)) if _needs_centring(chain) else chain


def widened(chain: Chain, layers: str, seed: int = 0) -> Chain:
    """The same function, with further neurons or filters that nothing reads yet."""
    generator, planned = torch.Generator().manual_seed(seed), plan(layers, chain.shape, chain.classes)
    if len(planned) != len(chain.layers) or not all(
        new.holds(old.geometry) for new, old in zip(planned, chain.layers, strict=True)
    ):
        raise InputError(f"--layers {layers} can only widen the layers of --init; leave one of them out")
    wider = [Layer.random(geometry, generator) for geometry in planned]
    for new, old in zip(wider, chain.layers, strict=True):
        rows, columns = old.weight.shape[:2]
        new.weight[:rows] = 0
        new.weight[:rows, :columns], new.bias[:rows] = old.weight, old.bias
    return replace(chain, layers=wider)


def train(
    start: Chain,
    examples: Examples,
    recipe: Recipe,
    *,
    device: torch.device | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Chain:
    """A trained copy of `start`, on the CPU. The stages of a defence share its epochs equally."""
    examples.check_fit(start)
    device = device or best_device()
    if _needs_centring(start):
        mean = examples.inputs.mean(dim=0)
        centred = replace(start.shifted(mean), standard=(mean, torch.ones_like(mean)))
        trained = train(centred, examples, recipe, device=device, on_progress=on_progress)
        return replace(trained.shifted(-mean), standard=None)
    chain = start.copied_to(device)
    stages = Defences(chain, recipe, torch.Generator(device).manual_seed(recipe.seed)).stages()
    updates = math.ceil(recipe.epochs * math.ceil(len(examples) / recipe.batch_size) / len(stages))
    batches = _shuffled(len(examples), recipe)
    for number, stage in enumerate(stages):
        groups = [{"params": tensor.requires_grad_(), "scale": _rate_scale(tensor)} for tensor in stage.parameters]
        optimiser = torch.optim.Adam(groups, fused=True)
        for update, indices in enumerate(islice(batches, updates), 1):
            done = update / updates
            rate = min(done / _WARMING, 1, (1 - done + 1 / updates) / _COOLING)
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * rate * group["scale"]
            optimiser.zero_grad()
            loss = stage.loss(examples.batch(chain, indices), done)
            if not math.isfinite(value := loss.item()):
                raise InputError("the loss is no longer finite; lower --learning-rate or --radius")
            torch.autograd.backward(loss)
            optimiser.step()
            on_progress(Progress(stage.name, (number + done) / len(stages), value))
        for tensor in stage.parameters:
            tensor.requires_grad_(False)
    return chain.copied_to(torch.device("cpu"))


def _needs_centring(chain: Chain) -> bool:
    """On inputs of one sign, all of a neuron's weights move together, and an attack soon kills every ReLU."""
    return chain.standard is None and chain.layers[0].geometry.is_dense


def _rate_scale(tensor: Tensor) -> float:
    """Adam moves every weight equally far, so a neuron with many inputs needs a lower rate."""
    return min(1.0, math.sqrt(_FEW_INPUTS / tensor[0].numel()))


def _shuffled(count: int, recipe: Recipe) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(recipe.seed)
    while True:
        yield from torch.randperm(count, generator=generator).tensor_split(math.ceil(count / recipe.batch_size))
