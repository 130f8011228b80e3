"""Self-attention on half the channels, as in "YOLOv10: Real-Time End-to-End Object Detection" (Wang, 2024).

YOLO11 and YOLO26 call it C2PSA.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, Shape
from detector.model.attention.psa import PSA
from detector.model.layers import Conv, Count, Dropout, Fork, Site


class C2PSA(Attention):
    dense = True

    def __init__(
        self,
        site: Site,
        *,
        repeats: Count = 1,
        heads: Count | None = None,
        dropout: Dropout = 0.0,
        reduction: Count = 1,
    ) -> None:
        super().__init__()
        half = max(site.channels // (2 * reduction), 1)
        self.shortcut = reduction > 1  # fewer channels cannot carry the whole map
        self.enter = Fork(site.channels, half)
        self.units = nn.ModuleList(
            PSA(replace(site, channels=half), heads=heads, dropout=dropout) for _ in range(site.depth(repeats))
        )
        self.repeats = len(self.units)
        self.heads = self.units[0].heads
        self.leave = Conv(2 * half, site.channels)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        kept, y = self.enter(x)
        for unit in self.units:
            y = unit(y, y)
        output = self.leave(torch.cat([kept, y], dim=1))
        return x + output if self.shortcut else output

    def pairs(self, shape: Shape, source: Shape) -> int:
        return (shape[0] * shape[1]) ** 2

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        """The heads of every unit, in order."""
        _, y = self.enter(x)
        maps = []
        for unit in self.units:
            maps.append(unit.explain(y, y, cell).maps)  # type: ignore[operator]
            y = unit(y, y)
        return Explanation(maps=torch.cat(maps))
