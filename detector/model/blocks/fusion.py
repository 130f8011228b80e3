"""Blocks that add their inputs, where other blocks concatenate them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.blocks.base import Block, Inner, untouched
from detector.model.layers import Channels, Conv, MapShape, Site

EPSILON = 1e-4  # the paper's


class _Resample(nn.Module):
    """Brings a map to another shape as EfficientDet does: a 1x1 Conv, then a max-pool or a nearest upsampling."""

    def __init__(self, source: MapShape, target: MapShape) -> None:
        super().__init__()
        if max(source.stride, target.stride) % min(source.stride, target.stride):
            raise UserError(f"a map of stride {source.stride} cannot be resized to stride {target.stride}.")
        self.project: nn.Module = nn.Identity()
        if source.channels != target.channels:
            self.project = Conv(source.channels, target.channels, activate=False)
        self.resize: nn.Module = nn.Identity()
        if source.stride < target.stride:
            self.resize = nn.MaxPool2d(target.stride // source.stride)
        elif source.stride > target.stride:
            self.resize = nn.Upsample(scale_factor=source.stride // target.stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.resize(self.project(x))


class Sum(Block):
    """The sum of its inputs, each brought to the first one's stride and to `channels`, or else the first one's."""

    takes_list = True

    def __init__(self, site: Site, *, channels: Channels | None = None) -> None:
        super().__init__()
        if len(site.inputs) < 2:
            raise UserError("it has only one input to add. List two or more nodes in 'from'.")
        self.channels = site.width(channels) if channels else site.channels
        target = MapShape(channels=self.channels, stride=site.stride)
        self.resample = nn.ModuleList(_Resample(source, target) for source in site.inputs)

    def weigh(self, maps: list[Tensor]) -> list[Tensor]:
        return maps

    def forward(self, inputs: Sequence[Tensor], inner: Inner = untouched) -> Tensor:
        maps = [resample(x) for resample, x in zip(self.resample, inputs, strict=True)]
        first, *others = self.weigh(maps)
        return sum(others, start=first)


class Fusion(Sum):
    """BiFPN's fast normalised fusion, from "EfficientDet" (Tan, 2020): a sum with a learnt weight for each input."""

    def __init__(self, site: Site, *, channels: Channels | None = None) -> None:
        super().__init__(site, channels=channels)
        self.weights = nn.Parameter(torch.ones(len(site.inputs)))

    def weigh(self, maps: list[Tensor]) -> list[Tensor]:
        weights = self.weights.relu()
        fractions = weights / (weights.sum() + EPSILON)
        return [fractions[number] * x for number, x in enumerate(maps)]
