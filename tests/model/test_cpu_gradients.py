"""The quicker gradients are PyTorch's own."""

import pytest
import torch
from torch import nn

from detector.model.cpu_gradients import StridedDepthwise, spatial_mean, upsample_nearest
from detector.model.layers import Conv

LAYOUTS = [torch.channels_last, torch.contiguous_format]


def output_and_gradients(operator, x, parameters=()):
    x = x.detach().requires_grad_()
    y = operator(x)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return [y, *torch.autograd.grad((y * weights).sum(), [x, *parameters])]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("ours", "reference"), [(spatial_mean, nn.AdaptiveAvgPool2d(1)), (upsample_nearest, nn.Upsample(scale_factor=2))]
)
def test_means_and_upsampling_match_pytorch(ours, reference, layout):
    x = torch.randn(2, 6, 5, 7).contiguous(memory_format=layout)
    torch.testing.assert_close(output_and_gradients(ours, x), output_and_gradients(reference, x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(12, 16), (11, 13)])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "bias"), [(3, 2, 1, True), (3, 2, 1, False), (5, 4, 1, True), (3, 2, 2, True)]
)
def test_a_strided_depthwise_convolution_in_bf16_matches_pytorch_in_float32(
    kernel, stride, dilation, bias, size, layout
):
    torch.manual_seed(0)
    arguments = 8, 8, kernel, stride, dilation * (kernel // 2), dilation, 8, bias
    ours = StridedDepthwise(*arguments)
    reference = nn.Conv2d(*arguments)
    reference.load_state_dict(ours.state_dict())
    x = torch.randn(2, 8, *size).contiguous(memory_format=layout)

    found = output_and_gradients(torch.autocast("cpu")(ours), x.bfloat16(), ours.parameters())
    for tensor, expected in zip(found, output_and_gradients(reference, x, reference.parameters()), strict=True):
        assert (tensor - expected).norm() < 0.02 * expected.norm()


def test_a_frozen_strided_depthwise_convolution_passes_the_gradient_on():
    layer = StridedDepthwise(8, 8, 3, 2, 1, groups=8).requires_grad_(False)
    x = torch.randn(2, 8, 6, 6)
    _, found = output_and_gradients(torch.autocast("cpu")(layer), x.bfloat16())
    _, expected = output_and_gradients(layer, x)
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_narrow_activation_gets_a_dense_gradient_from_a_concatenation_in_bf16():
    layer = Conv(4, 8).to(memory_format=torch.channels_last)
    with torch.autocast("cpu"):
        y = layer(torch.randn(2, 4, 5, 6).contiguous(memory_format=torch.channels_last))
    received = []
    y.grad_fn.register_prehook(received.extend)
    gradient = torch.randn(2, 16, 5, 6).to(torch.bfloat16, memory_format=torch.channels_last)
    torch.cat([y, y.detach()], dim=1).backward(gradient)
    assert received[0].is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(received[0], gradient[:, :8])
