"""Each node against its paper's formula, and plugins' blocks."""

import itertools
import math
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import detector
from detector.deploy.onnx_graph import trace_body
from detector.errors import UserError
from detector.inference.onnx_engine import open_session
from detector.model.architecture import Architecture, ModelSpec
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from detector.model.builder import build
from detector.model.layers import UNSCALED, MapShape, Site
from tests.support import ROOT, liven, network


def block(kind, *shapes, **settings):
    inputs = tuple(MapShape(*shape) for shape in shapes)
    site = Site(inputs[0].channels, inputs[0].channels, UNSCALED, inputs[0].stride, inputs)
    made = BLOCKS[kind](site, **settings).eval()
    with torch.no_grad():
        for weight in made.parameters():
            weight.normal_()
    return made


def graph(attention=None, **nodes):
    spec = ModelSpec(nodes=nodes, attention=attention or {}, head=[list(nodes)[-1]])
    return build(Architecture(spec=spec, scale="n"), 2)


def norm_and_silu(conv, x):
    return functional.silu(conv.norm(x))


def filter_each_channel(x, weight):
    """Output channel c is input channel c under filter c."""
    padding = weight.shape[-1] // 2
    return torch.cat([functional.conv2d(x[:, [c]], weight[[c]], padding=padding) for c in range(x.shape[1])], 1)


def test_a_grouped_convolution_is_separate_convolutions_of_the_groups():
    made = block("conv", (8, 1), channels=16, groups=2)
    x = torch.randn(2, 8, 5, 6)
    pairs = zip(x.chunk(2, 1), made.layer.conv.weight.chunk(2), strict=True)
    expected = torch.cat([functional.conv2d(part, weight, padding=1) for part, weight in pairs], 1)
    torch.testing.assert_close(made(x), norm_and_silu(made.layer, expected))
    with pytest.raises(UserError, match="Use 'groups: 2'"):
        block("conv", (8, 1), channels=16, groups=6)


def test_a_depthwise_convolution_has_a_filter_for_each_channel():
    made = block("depthwise_conv", (8, 1), kernel=5)
    x = torch.randn(2, 8, 5, 6)
    torch.testing.assert_close(made(x), norm_and_silu(made.layer, filter_each_channel(x, made.layer.conv.weight)))


def test_each_ghost_map_is_a_cheap_operation_on_one_intrinsic_map():
    made = block("ghost_conv", (8, 1), channels=16, stride=2)
    primary = made.layer.primary
    cheap = made.layer.cheap
    x = torch.randn(2, 8, 6, 8)
    intrinsic = norm_and_silu(primary, functional.conv2d(x, primary.conv.weight, stride=2, padding=1))
    ghosts = norm_and_silu(cheap, filter_each_channel(intrinsic, cheap.conv.weight))
    assert intrinsic.shape == (2, 8, 3, 4)
    torch.testing.assert_close(made(x), torch.cat([intrinsic, ghosts], 1), atol=1e-4, rtol=1e-4)


def test_a_sum_adds_and_brings_other_inputs_to_the_first_ones_shape():
    made = block("sum", (8, 8), (8, 8), (8, 4), (16, 16))
    first, same, fine, coarse = (torch.randn(2, c, side, side) for c, side in [(8, 4), (8, 4), (8, 8), (16, 2)])
    pooled = fine.reshape(2, 8, 4, 2, 4, 2).amax((3, 5))
    project = made.resample[3].project
    doubled = project.norm(project.conv(coarse)).repeat_interleave(2, 2).repeat_interleave(2, 3)
    torch.testing.assert_close(made([first, same, fine, coarse]), first + same + pooled + doubled)


def test_fusion_is_the_papers_fast_normalised_fusion():
    made = block("fusion", (8, 8), (8, 8), (8, 8))
    made.weights.data = torch.tensor([0.003, -1.0, 0.001])  # small, so that the paper's epsilon shows
    a, b, c = torch.randn(3, 2, 8, 4, 4)
    torch.testing.assert_close(made([a, b, c]), (0.003 * a + 0 * b + 0.001 * c) / (0.003 + 0.001 + 0.0001))


def sample(plane, x, y):
    """Bilinear interpolation at a point, in positions from the first one's centre. The border is repeated."""
    height, width = plane.shape[-2:]
    x = min(max(x, 0), width - 1)
    y = min(max(y, 0), height - 1)
    rows = {math.floor(y), math.ceil(y)}
    columns = {math.floor(x), math.ceil(x)}
    return sum((1 - abs(y - r)) * (1 - abs(x - c)) * plane[..., r, c] for r, c in itertools.product(rows, columns))


def test_bilinear_upsampling_samples_at_the_new_centres():
    x = torch.randn(1, 2, 3, 4)
    upsampled = block("upsample", (2, 8), mode="bilinear")(x)
    for row, column in itertools.product(range(6), range(8)):
        torch.testing.assert_close(upsampled[..., row, column], sample(x, column / 2 - 0.25, row / 2 - 0.25))


@pytest.mark.parametrize("dynamic_scope", [False, True])
@torch.no_grad()
def test_dysample_samples_at_the_grid_plus_scoped_offsets(dynamic_scope):
    made = block("dysample", (4, 8), groups=2, dynamic_scope=dynamic_scope)
    x = torch.randn(2, 4, 3, 4)
    scope = 0.5 * made.scope(x).sigmoid() if dynamic_scope else 0.25
    offsets = (scope * made.offsets(x)).reshape(2, 2, 2, 2, 2, 3, 4)  # image, axis, group, the four points, position
    upsampled = made(x)
    for image, channel, row, column in itertools.product(range(2), range(4), range(6), range(8)):
        dx, dy = offsets[image, :, channel // 2, row % 2, column % 2, row // 2, column // 2].tolist()
        expected = sample(x[image, channel], column / 2 - 0.25 + dx, row / 2 - 0.25 + dy)
        assert float(upsampled[image, channel, row, column]) == pytest.approx(float(expected), abs=1e-4)


def test_the_papers_nodes_export_with_free_sides():
    model = graph(
        a={"type": "ghost_conv", "channels": 16, "stride": 2},
        b={"type": "depthwise_conv", "stride": 2},
        c={"type": "conv", "channels": 8, "stride": 2, "groups": 4},
        sampled={"type": "dysample", "dynamic_scope": True},
        blended={"type": "upsample", "mode": "bilinear", "from": "c"},
        added={"type": "sum", "from": ["sampled", "blended"]},
        fused={"type": "fusion", "from": ["b", "added", "a", "c"]},
    )
    liven(model, size=16)
    body, _ = trace_body(model, (32, 32), nms=False, dynamic=True)
    session = open_session(body.SerializeToString())
    images = torch.rand(3, 3, 16, 40)
    exported = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    for actual, expected in zip(exported, model.deployed(nms=False)(images), strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), expected, atol=1e-4, rtol=1e-3)


@pytest.fixture
def tables():
    """What a test registers is removed afterwards."""
    before = dict(BLOCKS), dict(KINDS)
    yield
    for table, entries in zip((BLOCKS, KINDS), before, strict=True):
        table.clear()
        table.update(entries)


def test_a_plugin_takes_a_list_and_knows_each_inputs_channels_and_stride(tables):
    @detector.register_block("gather")
    class Gather(nn.Module):
        takes_list = True

        def __init__(self, site):
            super().__init__()
            self.inputs = site.inputs

        def forward(self, maps):
            finest = maps[-1].shape[2:]
            return torch.cat([functional.interpolate(x, finest) for x in maps], 1)

    model = graph(
        fine={"type": "conv", "channels": 8, "stride": 4},
        coarse={"type": "conv", "channels": 16, "stride": 4},
        both={"type": "gather", "from": ["coarse", "fine"]},
    )
    node = model.nodes["both"]
    assert [(shape.channels, shape.stride) for shape in node.block.own.inputs] == [(16, 16), (8, 4)]
    assert node.shape == (24, 4)
    assert model.maps(torch.rand(2, 3, 32, 48))["both"].shape == (2, 24, 8, 12)


def test_plugins_that_use_view_train_on_channels_last_maps(tables):
    class Shuffle(detector.Attention):
        def __init__(self, site):
            super().__init__()
            self.conv = nn.Conv2d(site.channels, site.channels, 3, padding=1)

        def forward(self, x, source=None):
            rows = self.conv(x).view(len(x) * 2, -1) + x.view(len(x) * 2, -1)
            return rows.softmax(1).view_as(x)

    detector.register_block("shuffle")(Shuffle)
    detector.register_attention("shuffle")(Shuffle)
    model = graph({"a": {"type": "shuffle"}}, a={"type": "conv", "channels": 8, "stride": 4}, b={"type": "shuffle"})
    images = torch.rand(2, 3, 16, 16)
    gradients = []
    for layout in (torch.contiguous_format, torch.channels_last):
        (output,) = model.to(memory_format=layout).features(images.contiguous(memory_format=layout))
        gradients.append(torch.autograd.grad(output.square().sum(), model.nodes["a"].block.layer.conv.weight))
    torch.testing.assert_close(*gradients)


def test_the_examples_in_the_docs_build_and_run(tables, monkeypatch):
    monkeypatch.setattr("detector.loss.iou.BOX_LOSSES", losses := {})
    text = (ROOT / "docs/models.md").read_text() + (ROOT / "docs/ultralytics.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {"__name__": "plugin"})
    for variant in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        Path("variant.yaml").write_text(variant)
        assert len(network("variant.yaml").features(torch.rand(2, 3, 64, 64))) == 3
    model = graph(
        {"fine": {"type": "gain"}},
        fine={"type": "ghost", "channels": 8, "stride": 2},
        coarse={"type": "SPDConv", "channels": 16},
        guided={"type": "guided", "from": ["fine", "coarse"]},
    )
    assert model.features(torch.rand(2, 3, 16, 16))[0].shape == (2, 8, 8, 8)
    assert losses["corners"](torch.tensor([[0.0, 0, 4, 3]]), torch.tensor([[0.0, 0, 3, 3]])) == 1 / 16


def test_a2_explains_its_mix_and_hides_its_padding():
    """15 positions make areas of 4, 4, 4 and 3."""
    attention = KINDS["a2"](Site(64, 64, UNSCALED)).eval()
    layer = attention.layers[0]
    x = torch.randn(1, 64, 3, 5)
    queries, keys, values = layer.embed(x)
    mixed = layer.mix(queries, keys, values)
    for cell in (5, 13):
        area = slice(cell // 4 * 4, cell // 4 * 4 + 4)
        weights = (queries[0, :, cell, None] @ keys[0, :, area].mT / 32**0.5).softmax(2)
        torch.testing.assert_close(mixed[0, :, cell], (weights @ values[0, :, area])[:, 0])
        torch.testing.assert_close(attention.explain(x, x, cell).maps[:2].flatten(1)[:, area], weights[:, 0])
    assert attention.pairs((3, 5), (3, 5)) == 3 * 16 + 9
