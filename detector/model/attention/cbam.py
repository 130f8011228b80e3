"""Channel and then spatial gates, from "CBAM: Convolutional Block Attention Module" (Woo, 2018)."""

import torch
from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, check_odd
from detector.model.attention.se import excitation
from detector.model.layers import Count, Site


def spatial_gates(conv: nn.Module, x: Tensor) -> Tensor:
    pooled = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], dim=1)
    return conv(pooled).sigmoid()


class CBAM(Attention):
    def __init__(self, site: Site, *, reduction: Count = 16, kernel: Count = 7) -> None:
        super().__init__()
        check_odd("kernel", kernel)
        self.excite = excitation(site.channels, reduction)
        self.spatial = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def gates(self, x: Tensor) -> Tensor:
        from_means = self.excite(x.mean((2, 3), keepdim=True))
        from_peaks = self.excite(x.amax((2, 3), keepdim=True))
        return (from_means + from_peaks).sigmoid()

    def places(self, x: Tensor) -> Tensor:
        return spatial_gates(self.spatial, x)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        x = x * self.gates(x)
        return x * self.places(x)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        gates = self.gates(x)
        return Explanation(maps=self.places(x * gates)[0], gates=gates.flatten())
