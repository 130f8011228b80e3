"""Attention pooling, from "GCNet: Non-local Networks Meet Squeeze-Excitation Networks and Beyond" (Cao, 2019)."""

from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, Shape
from detector.model.layers import Count, Site


class GlobalContext(Attention):
    def __init__(self, site: Site, *, reduction: Count = 16) -> None:
        super().__init__()
        hidden = max(site.channels // reduction, 8)
        self.score = nn.Conv2d(site.channels, 1, 1, bias=False)  # a bias would cancel in the softmax
        self.transform = nn.Sequential(
            nn.Linear(site.channels, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, site.channels)
        )

    def weights(self, x: Tensor) -> Tensor:
        return self.score(x).flatten(2).softmax(2)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        pooled = self.weights(x) @ x.flatten(2).transpose(1, 2)
        return x + self.transform(pooled).transpose(1, 2).unsqueeze(3)

    def pairs(self, shape: Shape, source: Shape) -> int:
        return shape[0] * shape[1]  # one learnt query

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(maps=self.weights(x).reshape(1, *x.shape[2:]))
