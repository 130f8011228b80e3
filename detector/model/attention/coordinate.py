"""Gates for each row and each column, from "Coordinate Attention for Efficient Mobile Network Design" (Hou, 2021)."""

import torch
from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation
from detector.model.layers import Conv, Count, Site


def strips(x: Tensor) -> Tensor:
    """The mean of each row, then of each column, as [batch, channels, height + width, 1]."""
    return torch.cat([x.mean(3), x.mean(2)], dim=2)[..., None]


class Coordinate(Attention):
    def __init__(self, site: Site, *, reduction: Count = 32) -> None:
        super().__init__()
        hidden = max(site.channels // reduction, 8)
        self.squeeze = nn.Sequential(Conv(site.channels, hidden, activate=False), nn.Hardswish())
        self.rows = nn.Conv2d(hidden, site.channels, 1)
        self.columns = nn.Conv2d(hidden, site.channels, 1)

    def gates(self, x: Tensor) -> Tensor:
        hidden = self.squeeze(strips(x))
        height = x.shape[2]
        row_gates = self.rows(hidden[:, :, :height]).sigmoid()
        column_gates = self.columns(hidden[:, :, height:]).sigmoid()
        return row_gates * column_gates.mT

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return x * self.gates(x)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(maps=self.gates(x).mean(1))
