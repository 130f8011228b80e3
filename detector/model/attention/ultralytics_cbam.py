"""What Ultralytics calls CBAM. Its channel gates are one full layer on the mean, where the paper's have a bottleneck
on the mean and the maximum. Its spatial gates are the paper's."""

from typing import Literal

from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, check_odd
from detector.model.attention.cbam import spatial_gates
from detector.model.layers import Count, Site


class UltralyticsCBAM(Attention):
    def __init__(self, site: Site, *, kernel: Count = 7, gates: Literal["both", "channel", "spatial"] = "both") -> None:
        super().__init__()
        check_odd("kernel", kernel)
        self.excite = nn.Conv2d(site.channels, site.channels, 1) if gates != "spatial" else None
        self.spatial = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False) if gates != "channel" else None

    def _gated(self, x: Tensor) -> tuple[Tensor, Explanation]:
        gates = places = None
        if self.excite is not None:
            gates = self.excite(x.mean((2, 3), keepdim=True)).sigmoid()
            x = x * gates
        if self.spatial is not None:
            places = spatial_gates(self.spatial, x)
            x = x * places
        return x, Explanation(maps=places, gates=gates)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return self._gated(x)[0]

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        _, (places, gates) = self._gated(x)
        return Explanation(maps=None if places is None else places[0], gates=None if gates is None else gates.flatten())
