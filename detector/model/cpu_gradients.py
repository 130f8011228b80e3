"""Operators whose backward pass in PyTorch is slow on a CPU, with quicker ways to the same gradients.

Anywhere else, and in inference, each is PyTorch's own operator.
"""

from typing import Any

import torch
from torch import Tensor, nn


def _trains_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.requires_grad and not torch.compiler.is_compiling()


def _trains_in_bf16_on_cpu(x: Tensor) -> bool:
    return _trains_on_cpu(x) and x.dtype == torch.bfloat16


def spatial_mean(x: Tensor) -> Tensor:
    """[batch, channels, 1, 1]. A mean's gradient is written out as a whole map in the wrong layout. A sum's is not."""
    if _trains_on_cpu(x):
        return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
    return nn.functional.adaptive_avg_pool2d(x, 1)


def upsample_nearest(x: Tensor) -> Tensor:
    """To twice each side."""
    if _trains_on_cpu(x):
        return _UpsampleNearest.apply(x)
    return nn.functional.interpolate(x, scale_factor=2.0)


class _UpsampleNearest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return nn.functional.interpolate(x, scale_factor=2.0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(gradient, 2, divisor_override=1)


class StridedDepthwise(nn.Conv2d):
    """With an odd kernel that is padded by half. In bf16, the gradient of its input has no fast kernel."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _trains_in_bf16_on_cpu(input):
            return super()._conv_forward(input, weight, bias)
        bias = None if bias is None else bias.to(input.dtype)
        return _StridedDepthwise.apply(input, weight.to(input.dtype), bias, self)


class _StridedDepthwise(torch.autograd.Function):
    """The input's gradient is that of a convolution with stride 1, whose skipped outputs have a gradient of zero."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, layer: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.layer = layer
        return nn.functional.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        layer = ctx.layer
        spread = torch.zeros_like(x)
        spread[:, :, :: layer.stride[0], :: layer.stride[1]] = gradient
        of_input = nn.functional.conv2d(spread, weight.flip(2, 3), None, 1, layer.padding, layer.dilation, layer.groups)
        _, of_weight, of_bias = torch.ops.aten.convolution_backward(
            gradient,
            x,
            weight,
            bias_sizes=[layer.out_channels],
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            transposed=False,
            output_padding=[0, 0],
            groups=layer.groups,
            output_mask=[False, *ctx.needs_input_grad[1:3]],
        )
        return of_input, of_weight, of_bias if ctx.needs_input_grad[2] else None, None


def with_dense_gradient(y: Tensor) -> Tensor:
    """For the output of an activation, to which a concatenation hands back a slice of its gradient.

    In bf16, an activation's backward pass is vectorised only over runs of 64 values. On a slice of fewer channels it
    takes seven times as long as it does with a copy first.
    """
    if _trains_in_bf16_on_cpu(y) and y.shape[1] < 64 and y.stride(1) == 1:
        y.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return y
