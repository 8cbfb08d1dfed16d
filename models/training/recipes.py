"""What to train and for how long. The defaults are the recipes of the bundled networks."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from clearance.errors import InputError

# A small data set gets as many epochs as make this many updates.
_LEAST_UPDATES = 2000


class Defence(StrEnum):
    NATURAL = "natural"
    PGD = "pgd"
    ITERATIVE = "iterative"
    LOGIT_PAIRING = "logit-pairing"
    COMPLEMENT_ENTROPY = "complement-entropy"
    PROTOTYPE = "prototype"
    DISTILLATION = "distillation"
    LP_DUAL = "lp-dual"
    COLT = "colt"


@dataclass(frozen=True)
class Recipe:
    defence: Defence
    # Over all of a defence's stages.
    epochs: int
    # The L-infinity radius to defend, and the steps of the attack. None if the defence has no use for one.
    radius: float | None = None
    steps: int | None = None
    batch_size: int = 128
    learning_rate: float = 0.01
    seed: int = 0

    def __str__(self) -> str:
        settings = {name: value for name, value in vars(self).items() if value is not None and name != "defence"}
        words = (f"{name.replace('_', ' ')} {value}" for name, value in settings.items())
        return f"{self.defence} ({', '.join(words)})"

    @classmethod
    def of(cls, defence: Defence | str, count: int, **changes: Any) -> "Recipe":
        """A defence's usual recipe for `count` inputs, with those changes that are not None."""
        usual = _RECIPES[Defence(defence)]
        changes = {name: value for name, value in changes.items() if value is not None}
        if changes.get("steps") and usual.steps is None:
            raise InputError(f"{defence} trains against no attack; leave out --steps")
        recipe = replace(usual, **changes)
        if "epochs" in changes:
            return recipe
        updates = math.ceil(count / recipe.batch_size)
        return replace(recipe, epochs=max(recipe.epochs, math.ceil(_LEAST_UPDATES / updates)))


_RECIPES = {
    recipe.defence: recipe
    for recipe in (
        Recipe(Defence.NATURAL, epochs=12),
        Recipe(Defence.PGD, epochs=12, radius=0.15, steps=7),
        Recipe(Defence.ITERATIVE, epochs=12, radius=0.2, steps=10),
        Recipe(Defence.LOGIT_PAIRING, epochs=10, radius=0.15, steps=10),
        Recipe(Defence.COMPLEMENT_ENTROPY, epochs=12),
        Recipe(Defence.PROTOTYPE, epochs=12),
        Recipe(Defence.DISTILLATION, epochs=24),
        Recipe(Defence.LP_DUAL, epochs=6, radius=0.1, batch_size=50),
        Recipe(Defence.COLT, epochs=12, radius=0.1, steps=8),
    )
}
