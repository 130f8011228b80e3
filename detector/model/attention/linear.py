"""Linear attention, from "Transformers are RNNs" (Katharopoulos, 2020). It forms no query-key pairs."""

from torch import Tensor, nn

from detector.model.attention.base import Shape
from detector.model.attention.mixer import SelfMixer
from detector.model.layers import Count, Dropout, Site, without_autocast


class Linear(SelfMixer):
    def __init__(self, site: Site, *, heads: Count | None = None, dropout: Dropout = 0.0) -> None:
        super().__init__(site.channels, heads, dropout)

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        with without_autocast(queries):
            queries, keys = (nn.functional.elu(x.float()) + 1 for x in (queries, keys))
            # Means in place of the paper's sums: the ratio is the same, and stays within float16 when exported.
            memory = (keys / (shape[0] * shape[1])).transpose(2, 3) @ values.float()
            total = queries @ keys.mean(2, keepdim=True).transpose(2, 3)
            return (queries @ memory / (total + 1e-6)).to(values.dtype)
