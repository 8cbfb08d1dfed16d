"""The networks that can be trained: affine layers of flat vectors, with a ReLU between each two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from clearance.models.training.architecture import Geometry, Shape


@dataclass(frozen=True, eq=False)
class Layer:
    """Every map acts on the last axis."""

    geometry: Geometry
    weight: Tensor
    bias: Tensor

    @classmethod
    def random(cls, geometry: Geometry, generator: torch.Generator) -> "Layer":
        limit = math.prod(geometry.weight[1:]) ** -0.5
        weight = torch.empty(geometry.weight).uniform_(-limit, limit, generator=generator)
        return cls(geometry, weight, torch.zeros(geometry.weight[0]))

    @property
    def size(self) -> int:
        return math.prod(self.geometry.result)

    def __call__(self, values: Tensor) -> Tensor:
        return self.apply(values, self.weight, self.bias)

    def apply(self, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """This layer's map with other weights."""
        shape = self.geometry
        if shape.is_dense:
            return functional.linear(values, weight, bias)
        images = functional.conv2d(values.reshape(-1, *shape.source), weight, bias, shape.stride, shape.padding)
        return images.reshape(*values.shape[:-1], -1)

    def rows(self, neurons: Tensor) -> Tensor:
        """These neurons' weights on every value of the source."""
        if self.geometry.is_dense:
            return self.weight.index_select(0, neurons)
        return self.transposed(functional.one_hot(neurons, self.size).to(self.weight))

    def transposed(self, coefficients: Tensor) -> Tensor:
        shape = self.geometry
        if shape.is_dense:
            return coefficients @ self.weight
        # One plain convolution for each position within a stride. On a CPU that is twice as fast as
        # `conv_transpose2d`, and it is most of the work in bounding a convolutional network.
        (_, channels, height, width), (down, across), (top, left) = shape.weight, shape.stride, shape.padding
        windows = functional.pad(self.weight, (0, -width % across, 0, -height % down))
        windows = windows.unflatten(3, (-1, across)).unflatten(2, (-1, down)).flip(2, 4)
        windows = windows.permute(1, 3, 5, 0, 2, 4).flatten(0, 2)
        margin = windows.shape[2] - 1, windows.shape[3] - 1
        phases = functional.conv2d(coefficients.reshape(-1, *shape.result), windows, padding=margin)
        images = phases.unflatten(1, (channels, down, across)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        # A negative amount crops.
        bottom, right = top + shape.source[1] - images.shape[2], left + shape.source[2] - images.shape[3]
        return functional.pad(images, (-left, right, -top, bottom)).reshape(*coefficients.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Chain:
    layers: Sequence[Layer]
    # Of one input.
    shape: Shape
    # A mean and a deviation for each input value. The layers take inputs that are `standardised` by them.
    standard: tuple[Tensor, Tensor] | None = None

    @property
    def classes(self) -> int:
        return self.layers[-1].size

    def parameters(self, first_layer: int = 0) -> list[Tensor]:
        return [tensor for layer in self.layers[first_layer:] for tensor in (layer.weight, layer.bias)]

    def copied_to(self, device: torch.device) -> "Chain":
        def copy(tensor: Tensor) -> Tensor:
            return tensor.detach().to(device, copy=True)

        layers = [Layer(layer.geometry, copy(layer.weight), copy(layer.bias)) for layer in self.layers]
        return Chain(layers, self.shape, self.standard and (copy(self.standard[0]), copy(self.standard[1])))

    def shifted(self, shift: Tensor) -> "Chain":
        """The chain whose value at x is this one's at x + shift. The first layer must be dense."""
        first, *rest = self.layers
        return replace(self, layers=[replace(first, bias=first(shift)), *rest])

    def standardised(self, inputs: Tensor) -> Tensor:
        return inputs if self.standard is None else (inputs - self.standard[0]) / self.standard[1]

    def features(self, values: Tensor, first_layer: int = 0) -> Tensor:
        """The last hidden layer, from the values that go into `first_layer`."""
        for layer in self.layers[first_layer:-1]:
            values = layer(values).relu()
        return values

    def __call__(self, values: Tensor, first_layer: int = 0) -> Tensor:
        return self.layers[-1](self.features(values, first_layer))
