"""A gate for each value, with no parameters, from "SimAM" (Yang, 2021)."""

from pydantic import PositiveFloat
from torch import Tensor

from detector.model.attention.base import Attention, Explanation
from detector.model.layers import Site


class SimAM(Attention):
    def __init__(self, site: Site, *, epsilon: PositiveFloat = 1e-4) -> None:
        super().__init__()
        self.epsilon = epsilon

    def gates(self, x: Tensor) -> Tensor:
        """With the variance of the paper's equation 5. Its code divides by one position fewer."""
        squares = (x - x.mean((2, 3), keepdim=True)) ** 2
        variance = squares.mean((2, 3), keepdim=True)
        return (squares / (4 * (variance + self.epsilon)) + 0.5).sigmoid()

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return x * self.gates(x)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        return Explanation(maps=self.gates(x).mean(1))
