"""What the multi-head kinds share, so that a study of them compares only which positions each one mixes."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.attention.base import Attention, Explanation, Shape
from detector.model.layers import Conv

HIDDEN = -1e4  # added to the score of a masked key. Finite, so that a row of padding alone gives no NaN.
_FEW_TOKENS = 400  # a map of 640 px at stride 32


def _is_small_on_cpu(queries: Tensor, keys: Tensor) -> bool:
    """The matrix of pairs then takes little memory, and in bf16 under half the time of the fused kernel."""
    return queries.is_cpu and max(queries.shape[2], keys.shape[2]) <= _FEW_TOKENS


class Mixer(Attention):
    """A residual mix of positions, then a residual feed-forward. Tokens are [batch, heads, positions, width]."""

    def __init__(self, channels: int, heads: int | None, dropout: float, reduction: int = 1) -> None:
        """Both branches are `reduction` times narrower than usual."""
        super().__init__()
        width = max(channels // reduction, 1)
        valid = [count for count in range(1, width + 1) if width % count == 0]
        if heads is not None and heads not in valid:
            nearest = min(valid, key=lambda count: abs(count - heads))
            raise UserError(f"{heads} heads do not divide the {width} channels here. Use 'heads: {nearest}'.")
        self.heads = heads or max(count for count in valid if count <= max(width // 64, 1))
        self.value_width = width // self.heads
        self.key_width = max(self.value_width // 2, 1)
        self.project = Conv(width, channels, activate=False)
        self.feed = nn.Sequential(Conv(channels, 2 * width), Conv(2 * width, channels, activate=False))
        self.dropout = nn.Dropout(dropout)

    @abstractmethod
    def embed(self, x: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, as tokens."""

    @abstractmethod
    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        """Each query's weighted sum of values."""

    def add_position(self, mixed: Tensor, values: Tensor, shape: Shape) -> Tensor:
        return mixed

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        shape = x.shape[2], x.shape[3]
        queries, keys, values = self.embed(x, source)
        mixed = self.as_map(self.mix(queries, keys, values, shape), shape)
        return self.finish(x, self.add_position(mixed, values, shape))

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        x = x + self.dropout(self.project(mixed))
        return x + self.dropout(self.feed(x))

    def as_tokens(self, x: Tensor, width: int) -> Tensor:
        return x.reshape(x.shape[0], self.heads, width, -1).transpose(2, 3)

    def as_map(self, tokens: Tensor, shape: Shape) -> Tensor:
        return self.laid_out(tokens.transpose(2, 3).reshape(-1, self.heads * self.value_width, *shape))

    def laid_out(self, x: Tensor) -> Tensor:
        """In the network's layout. A 1x1 kernel is dense in both, so only its strides tell which that is."""
        if torch.compiler.is_exporting():
            return x
        channels_last = self.project.conv.weight.stride(3) > 1
        return x.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """Softmax attention. `mask` is true for the keys that a query may see."""
        bias = None if mask is None else (~mask).to(queries.dtype) * HIDDEN
        # The fused kernel's ONNX form has three more transposes.
        if torch.compiler.is_exporting() or (mask is None and _is_small_on_cpu(queries, keys)):
            scores = (queries * self.key_width**-0.5) @ keys.mT
            return (scores if bias is None else scores + bias).softmax(-1) @ values
        # The fused kernels, which never store the matrix of pairs, want keys as wide as values, in dense rows.
        extra = (0, self.value_width - self.key_width)
        queries = nn.functional.pad(queries, extra).contiguous()
        keys = nn.functional.pad(keys, extra).contiguous()
        values = values.contiguous()
        return nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=self.key_width**-0.5)

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        # A mix is linear in its values, so the gradient of one output with respect to them is that cell's weights.
        queries, keys, values = self.embed(x, source)
        with torch.enable_grad():
            values = values.detach().clone().requires_grad_()
            output = self.mix(queries, keys, values, (x.shape[2], x.shape[3]))[0, :, cell, 0].sum()
            (weights,) = torch.autograd.grad(output, values)
        return Explanation(maps=weights[0, :, :, 0].reshape(self.heads, *source.shape[2:]))


class SelfMixer(Mixer):
    """Queries, keys and values come from one map, and a depthwise convolution of the values tells position."""

    def __init__(self, channels: int, heads: int | None, dropout: float, reduction: int = 1) -> None:
        super().__init__(channels, heads, dropout, reduction)
        width = self.heads * self.value_width
        self.widths = [self.key_width, self.key_width, self.value_width]
        self.qkv = Conv(channels, self.heads * sum(self.widths), activate=False)
        self.position = Conv(width, width, 3, groups=width, activate=False)

    def embed(self, x: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts = self.qkv(x).reshape(x.shape[0], self.heads, sum(self.widths), -1).split(self.widths, dim=2)
        queries, keys, values = (part.transpose(2, 3) for part in parts)
        return queries, keys, values

    def add_position(self, mixed: Tensor, values: Tensor, shape: Shape) -> Tensor:
        return mixed + self.position(self.as_map(values, shape))
