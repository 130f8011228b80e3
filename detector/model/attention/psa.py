"""Dense multi-head self-attention: the PSA block of "YOLOv10: Real-Time End-to-End Object Detection" (Wang, 2024)."""

from torch import Tensor

from detector.model.attention.base import Shape
from detector.model.attention.mixer import SelfMixer
from detector.model.layers import Count, Dropout, Site


class PSA(SelfMixer):
    dense = True

    def __init__(self, site: Site, *, heads: Count | None = None, dropout: Dropout = 0.0, reduction: Count = 1) -> None:
        super().__init__(site.channels, heads, dropout, reduction)

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        return self.attend(queries, keys, values)

    def pairs(self, shape: Shape, source: Shape) -> int:
        return (shape[0] * shape[1]) ** 2
