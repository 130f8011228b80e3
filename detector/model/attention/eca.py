"""Channel attention from "ECA-Net: Efficient Channel Attention for Deep CNNs" (Wang, 2020)."""

import math

from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, check_odd
from detector.model.cpu_gradients import spatial_mean
from detector.model.layers import Count, Site


class ECA(Attention):
    def __init__(self, site: Site, *, kernel: Count | None = None) -> None:
        super().__init__()
        kernel = kernel or int((math.log2(site.channels) + 1) / 2) | 1
        check_odd("kernel", kernel)
        self.channels = site.channels
        self.kernel = kernel
        self.across = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def gates(self, x: Tensor) -> Tensor:
        means = spatial_mean(x).reshape(-1, 1, self.channels)
        return self.across(means).sigmoid().reshape(-1, self.channels, 1, 1)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return x * self.gates(x)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(gates=self.gates(x).flatten())
