"""Whitening against plain linear algebra."""

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power

from detector.model.layers import Conv
from detector.training.muon import orthogonalise
from detector.training.optimizer import Optimizer
from detector.training.whitening import DAMPING, inverse_root, second_moments, whitenable_layers
from tests.support import recipe_for


def correlated(channels):
    samples = torch.randn(200, channels) @ torch.randn(channels, channels) + 3
    return samples.T @ samples / len(samples)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_factor_is_the_damped_inverse_root_at_any_scale(scale):
    moments = correlated(6)
    damped = moments.double().numpy() + DAMPING * moments.diagonal().mean().item() * np.eye(6)
    root = fractional_matrix_power(damped, -0.5).real
    wanted = root / np.linalg.det(root) ** (1 / 6)
    np.testing.assert_allclose(inverse_root(scale * moments), wanted, atol=1e-4)


@pytest.mark.parametrize("value", [0, float("inf"), float("nan")])
def test_inputs_that_tell_nothing_leave_the_step_as_it_is(value):
    assert torch.equal(inverse_root(torch.full((4, 4), float(value))), torch.eye(4))


def test_moments_are_of_each_pointwise_layers_input_and_change_no_statistics():
    model = torch.nn.Sequential(Conv(3, 5, 3), Conv(5, 4), Conv(4, 4, groups=2))
    images = torch.randn(2, 3, 6, 7)
    moments = second_moments(model, whitenable_layers(model), [images])
    assert model.training and not model[0].norm.running_mean.any()
    inputs = model.eval()[0](images)
    assert list(moments) == ["1.conv.weight"]
    torch.testing.assert_close(moments["1.conv.weight"], torch.einsum("bihw,bjhw->ij", inputs, inputs) / 84)


def test_a_depthwise_layers_moments_are_of_the_windows_of_every_channel():
    images = torch.randn(2, 3, 5, 6)
    images /= images.square().mean((0, 2, 3), keepdim=True).sqrt()
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1))
    windows = torch.cat([padded[..., y : y + 3, x : x + 3].reshape(-1, 9) for y in range(5) for x in range(6)])
    scales = torch.tensor([1, 10, 100]).view(3, 1, 1)
    model = torch.nn.Sequential(Conv(3, 3, 3, groups=3))
    (found,) = second_moments(model, ["0.conv.weight"], [images * scales]).values()
    torch.testing.assert_close(found, windows.T @ windows / len(windows), rtol=0.01, atol=1e-3)


def test_adam_steps_through_a_depthwise_kernels_factor():
    layers = torch.nn.ModuleList(torch.nn.Conv2d(5, 5, 3, groups=5) for _ in range(3))
    parameters = dict(layers.named_parameters())
    moments = {name: correlated(9) for name in ("0.weight", "2.weight")}
    recipe = recipe_for(100, 64, epochs=10, adam_lr=0.01)
    optimizer = Optimizer(parameters, recipe, {}, (), torch.float32, moments.keys())
    optimizer.whiten(moments)

    wanted = {}
    for name, parameter in parameters.items():
        parameter.grad = torch.randn_like(parameter)
        gradient = parameter.grad.view(5, -1)
        factor = inverse_root(moments[name]) if name in moments else torch.eye(gradient.shape[1])
        update = (gradient @ factor).sign() @ factor  # Adam's first step is the gradient's sign
        wanted[name] = parameter.detach() - 0.01 * update.view(parameter.shape)
    optimizer.collect()
    with torch.no_grad():
        optimizer.step(1.0, torch.ones(()))
    torch.testing.assert_close(parameters, wanted)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_each_kernel_steps_through_its_own_factor(layout):
    shapes = [(7, 5, 1), (7, 5, 1), (7, 5, 1), (4, 9, 1), (4, 3, 3)]  # 35 values are not aligned
    layers = torch.nn.ModuleList(torch.nn.Conv2d(inputs, outputs, side, bias=False) for outputs, inputs, side in shapes)
    kernels = dict(layers.to(memory_format=layout).named_parameters())
    moments = {name: correlated(kernels[name].shape[1]) for name in ("0.weight", "2.weight", "3.weight")}
    recipe = recipe_for(100, 64, epochs=10, lr=0.01, weight_decay=0)
    optimizer = Optimizer(kernels, recipe, {}, (), torch.float32, moments.keys())
    optimizer.whiten(moments)

    wanted = {}
    for name, kernel in kernels.items():
        kernel.grad = torch.randn_like(kernel)
        gradient = kernel.grad.flatten(1)
        rows, columns = gradient.shape
        factor = inverse_root(moments[name]) if name in moments else torch.eye(columns)
        update = orthogonalise((gradient @ factor)[None], recipe.muon_iterations, torch.float32)[0] @ factor
        wanted[name] = kernel.detach() - 0.01 * max(rows / columns, 1) ** 0.5 * update.view(kernel.shape)
    optimizer.collect()
    with torch.no_grad():
        optimizer.step(1.0, torch.ones(()))
    torch.testing.assert_close(kernels, wanted, check_stride=False)


def test_a_whitened_step_in_bfloat16_points_the_way_of_one_in_float32():
    moments = {"weight": correlated(32)}
    gradient = torch.randn(16, 32, 1, 1)
    updates = []
    for dtype in (torch.float32, torch.bfloat16):
        kernel = torch.nn.Parameter(torch.zeros_like(gradient))
        optimizer = Optimizer({"weight": kernel}, recipe_for(100, 64, epochs=10), {}, (), dtype, moments.keys())
        optimizer.whiten(moments)
        kernel.grad = gradient.clone()
        optimizer.collect()
        with torch.no_grad():
            optimizer.step(1.0, torch.ones(()))
        updates.append(kernel.detach().flatten())
    exact, rounded = updates
    assert (rounded - exact).norm() < 0.05 * exact.norm()
