"""From "Efficient Multi-Scale Attention Module with Cross-Spatial Learning" (Ouyang, 2023), which papers call EMA."""

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.attention.base import Attention, Explanation
from detector.model.attention.coordinate import strips
from detector.model.layers import Count, Site


class MultiScale(Attention):
    """In each group of channels, a 1x1 branch and a 3x3 branch each weigh the other's channels."""

    def __init__(self, site: Site, *, groups: Count = 8) -> None:
        super().__init__()
        if site.channels % groups:
            raise UserError(f"{groups} groups do not divide the {site.channels} channels here. Change 'groups'.")
        self.width = site.channels // groups
        self.pointwise, self.local = nn.Conv2d(self.width, self.width, 1), nn.Conv2d(self.width, self.width, 3, 1, 1)
        self.gain, self.shift = (nn.Parameter(torch.full((self.width,), start)) for start in (1.0, 0.0))

    def gates(self, x: Tensor) -> Tensor:
        """[batch, groups, 1, height, width]"""
        grouped, height = x.reshape(-1, self.width, *x.shape[2:]), x.shape[2]
        lines = self.pointwise(strips(grouped)).sigmoid()
        gated = grouped * lines[:, :, :height] * lines[:, :, height:].mT
        centred = gated - gated.mean((2, 3), keepdim=True)
        normalised = centred / ((centred**2).mean((2, 3), keepdim=True) + 1e-5).sqrt()
        first, second = normalised * self.gain[:, None, None] + self.shift[:, None, None], self.local(grouped)
        scores = (
            first.mean((2, 3), keepdim=True).softmax(1) * second + second.mean((2, 3), keepdim=True).softmax(1) * first
        )
        return scores.sum(1).sigmoid().to(x.dtype).reshape(x.shape[0], -1, 1, *x.shape[2:])

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return x * self.gates(x).expand(-1, -1, self.width, -1, -1).flatten(1, 2)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(maps=self.gates(x)[0, :, 0])
