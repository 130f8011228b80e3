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
        self.pointwise = nn.Conv2d(self.width, self.width, 1)
        self.local = nn.Conv2d(self.width, self.width, 3, padding=1)
        self.gain = nn.Parameter(torch.ones(self.width))
        self.shift = nn.Parameter(torch.zeros(self.width))

    def gates(self, x: Tensor) -> Tensor:
        """[batch, groups, 1, height, width]"""
        height = x.shape[2]
        grouped = x.reshape(-1, self.width, *x.shape[2:])
        strip_gates = self.pointwise(strips(grouped)).sigmoid()
        gated = grouped * strip_gates[:, :, :height] * strip_gates[:, :, height:].mT
        centred = gated - gated.mean((2, 3), keepdim=True)
        normalised = centred / ((centred**2).mean((2, 3), keepdim=True) + 1e-5).sqrt()
        pointwise_branch = normalised * self.gain[:, None, None] + self.shift[:, None, None]
        local_branch = self.local(grouped)
        local_scores = pointwise_branch.mean((2, 3), keepdim=True).softmax(1) * local_branch
        pointwise_scores = local_branch.mean((2, 3), keepdim=True).softmax(1) * pointwise_branch
        gates = (local_scores + pointwise_scores).sum(1).sigmoid()
        return gates.to(x.dtype).reshape(x.shape[0], -1, 1, *x.shape[2:])

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return x * self.gates(x).expand(-1, -1, self.width, -1, -1).flatten(1, 2)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(maps=self.gates(x)[0, :, 0])
