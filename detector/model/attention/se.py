"""Channel attention from "Squeeze-and-Excitation Networks" (Hu, 2018)."""

from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation
from detector.model.cpu_gradients import spatial_mean
from detector.model.layers import Count, Site


def excitation(channels: int, reduction: int) -> nn.Sequential:
    """The paper's two layers, at least 8 wide so that a narrow node's cannot all die."""
    hidden = max(channels // reduction, 8)
    return nn.Sequential(nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1))


class SE(Attention):
    def __init__(self, site: Site, *, reduction: Count = 16) -> None:
        super().__init__()
        self.excite = excitation(site.channels, reduction)

    def gates(self, x: Tensor) -> Tensor:
        return self.excite(spatial_mean(x)).sigmoid()

    def forward(self, x: Tensor, source: Tensor, fade: Tensor | None = None) -> Tensor:
        """`fade` goes from 0, the identity, to 1. On the gates it spares three passes over the large map."""
        gates = self.gates(x)
        return x * (gates if fade is None else 1 + fade * (gates - 1))

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(gates=self.gates(x).flatten())
