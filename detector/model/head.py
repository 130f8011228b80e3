"""One branch of the detection head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detector.model.layers import Conv, without_autocast
from detector.ops.anchors import Predictions


class Branch(nn.Module):
    """A box tower and a class tower for each level."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        box, label = max(16, channels[0] // 4), max(channels[0], min(classes, 100))
        self.boxes = nn.ModuleList(
            nn.Sequential(Conv(c, box, 3), Conv(box, box, 3), _output(box, 4, 2)) for c in channels
        )
        self.classes = nn.ModuleList(
            nn.Sequential(
                Conv(c, c, 3, groups=c),
                Conv(c, label),
                Conv(label, label, 3, groups=label),
                Conv(label, label),
                _output(label, classes, math.log(5 / classes / (640 / stride) ** 2)),  # a prior of 5 objects a level
            )
            for c, stride in zip(channels, strides, strict=True)
        )

    def maps(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Each level's distances and logits, as [batch, channels, height, width]."""
        return (
            [tower(x) for tower, x in zip(self.boxes, features, strict=True)],
            [tower(x) for tower, x in zip(self.classes, features, strict=True)],
        )

    def logits(self, features: Sequence[Tensor]) -> Tensor:
        return _cells([tower(x) for tower, x in zip(self.classes, features, strict=True)])

    def forward(self, features: Sequence[Tensor]) -> Predictions:
        distances, logits = self.maps(features)
        return Predictions(_cells(distances), _cells(logits))


class _Output(nn.Conv2d):
    """Stays in float32 under autocast: bf16 would round a distance of 10 strides to 1/16 of a stride."""

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return super().forward(x.float())


def _output(inputs: int, outputs: int, bias: float) -> nn.Conv2d:
    layer = _Output(inputs, outputs, 1)
    layer.bias = nn.Parameter(torch.full((outputs,), float(bias)))
    return layer


def _cells(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)
