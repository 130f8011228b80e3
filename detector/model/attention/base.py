"""The one calling convention of attention."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from detector.errors import UserError

Shape = tuple[int, int]  # of a map: height, width


class Explanation(NamedTuple):
    """What a layer attended to in one image."""

    maps: Tensor | None = None  # [heads, height, width]: the weight of each position
    gates: Tensor | None = None  # [channels]


def check_odd(setting: str, size: int) -> None:
    """A kernel or a window needs a centre."""
    if size % 2 == 0:
        raise UserError(f"'{setting}' must be odd, to have a centre. Use {size - 1} or {size + 1}.")


class Attention(nn.Module):
    """Built as `Kind(site, **settings)`, where the keyword-only arguments are its YAML settings.

    Called as `layer(x, source)` on maps of [batch, channels, height, width], and returns a map shaped like `x`.
    `source` is `x` itself, unless the kind sets `reads_source`.
    """

    reads_source: ClassVar[bool] = False
    dense: ClassVar[bool] = False  # whether its cost grows as the square of the tokens

    def pairs(self, shape: Shape, source: Shape) -> int:
        """The query-key pairs of one head."""
        return 0

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        """What one cell, counted row by row, attends to in a batch of one."""
        return Explanation()
