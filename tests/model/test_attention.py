"""Every kind against a plain, slow formula."""

import math

import pytest
import torch
from torch.nn import functional

import detector
from detector.model.attention import KINDS
from detector.model.detector import Attachment, Slot
from detector.model.layers import Site
from detector.model.spec import Scale
from tests.support import network

SHAPES = [(1, 1), (5, 7), (9, 2), (8, 8)]


def make(kind, **options):
    site = Site(16, 8 if kind == "cross" else 16, Scale(depth=1, width=1, max_channels=1024))
    layer = KINDS[kind](site, **options).double().eval()
    with torch.no_grad():
        for weight in layer.parameters():
            weight += 0.3 * torch.randn_like(weight)
    return layer.requires_grad_(False)


def cells(height, width):
    return [(row, column) for row in range(height) for column in range(width)]


def finish(layer, x, mixed):
    x = x + layer.project(mixed)
    return x + layer.feed(x)


def softmax_weights(query, keys):
    scores = (keys @ query / math.sqrt(len(query))).exp()
    return scores / scores.sum()


def kernel_weights(query, keys):
    scores = (functional.elu(keys) + 1) @ (functional.elu(query) + 1)
    return scores / scores.sum()


def self_attention(layer, x, sees, weigh=softmax_weights):
    """One query at a time. Returns the output, and image 0's weights by head and query."""
    places = cells(*x.shape[2:])
    qkv = layer.qkv(x).unflatten(1, (layer.heads, -1))
    queries, keys, values = qkv.split([layer.key_width, layer.key_width, layer.value_width], dim=2)
    mixed, maps = torch.zeros_like(values), {}
    for image in reversed(range(len(x))):
        for head in range(layer.heads):
            for place in places:
                rows, columns = zip(*(other for other in places if sees(place, other)), strict=True)
                weights = weigh(queries[image, head, :, place[0], place[1]], keys[image, head][:, rows, columns].T)
                mixed[image, head, :, place[0], place[1]] = values[image, head][:, rows, columns] @ weights
                maps[head, place] = x.new_zeros(x.shape[2:]).index_put(
                    (torch.tensor(rows), torch.tensor(columns)), weights
                )
    return finish(layer, x, mixed.flatten(1, 2) + layer.position(values.flatten(1, 2))), maps


def within(reach):
    return lambda height: lambda a, b: max(abs(a[0] - b[0]), abs(a[1] - b[1])) <= reach


def same_strip(areas):
    return lambda height: lambda a, b: a[0] // math.ceil(height / areas) == b[0] // math.ceil(height / areas)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("kind", "options", "sees"),
    [
        ("psa", {}, within(99)),
        ("psa", {"reduction": 2}, within(99)),
        ("linear", {}, within(99)),
        ("window", {"window": 1}, within(0)),
        ("window", {"window": 3}, within(1)),
        ("window", {}, within(3)),
        ("area", {}, same_strip(4)),
        ("area", {"areas": 2}, same_strip(2)),
    ],
)
def test_self_attention(kind, options, sees, shape):
    layer, x, sees = make(kind, heads=2, **options), torch.randn(2, 16, *shape).double(), sees(shape[0])
    wanted, maps = self_attention(layer, x, sees, kernel_weights if kind == "linear" else softmax_weights)
    torch.testing.assert_close(layer(x, x), wanted, rtol=1e-4, atol=1e-3 if kind == "linear" else 1e-8)
    places = cells(*shape)
    shown = layer.explain(x[:1], x[:1], len(places) // 2).maps
    torch.testing.assert_close(
        shown, torch.stack([maps[h, places[len(places) // 2]] for h in (0, 1)]), rtol=0, atol=1e-4
    )
    assert layer.pairs(shape, shape) == (0 if kind == "linear" else sum(sees(a, b) for a in places for b in places))


@pytest.mark.parametrize("tokens", [400, 401])
def test_both_ways_to_attend_follow_the_formula(tokens):
    layer = make("psa", heads=2)
    queries, keys = torch.randn(2, 1, 2, tokens, layer.key_width).double()
    values = torch.randn(1, 2, tokens, layer.value_width).double()
    weights = (torch.einsum("bhqc,bhkc->bhqk", queries, keys) / math.sqrt(layer.key_width)).softmax(3)
    torch.testing.assert_close(layer.attend(queries, keys, values), weights @ values)


def test_c2psa():
    layer, x = make("c2psa", repeats=2, heads=2), torch.randn(2, 16, 3, 5).double()
    both = functional.silu(layer.enter.norm(layer.enter.conv(x)))
    y = both[:, 8:]
    for unit in layer.units:
        y, _ = self_attention(unit, y, lambda a, b: True)
    torch.testing.assert_close(layer(x, x), layer.leave(torch.cat([both[:, :8], y], 1)))


def test_a_narrow_c2psa_adds_its_result_to_the_map():
    layer, x = make("c2psa", reduction=2, heads=2), torch.randn(2, 16, 3, 5).double()
    both = functional.silu(layer.enter.norm(layer.enter.conv(x)))
    assert both.shape[1] == 8
    y, _ = self_attention(layer.units[0], both[:, 4:], lambda a, b: True)
    torch.testing.assert_close(layer(x, x), x + layer.leave(torch.cat([both[:, :4], y], 1)))


def test_cross():
    layer, x, source = make("cross", heads=2), torch.randn(1, 16, 3, 5).double(), torch.randn(1, 8, 6, 10).double()
    queries = layer.queries(x)[0].unflatten(0, (2, -1))
    keys, values = (part(source)[0].unflatten(0, (2, -1)).flatten(2) for part in (layer.keys, layer.values))
    mixed = x.new_zeros(2, 8, 3, 5)
    for head in range(2):
        for row, column in cells(3, 5):
            mixed[head, :, row, column] = values[head] @ softmax_weights(queries[head, :, row, column], keys[head].T)
    torch.testing.assert_close(layer(x, source), finish(layer, x, mixed.flatten(0, 1)[None]))


@pytest.mark.parametrize("shape", SHAPES)
def test_deformable(shape):
    layer, x = make("deformable", heads=2, points=3), torch.randn(2, 16, *shape).double()
    offsets, scores = layer.offsets(x).view(2, 2, 3, 2, *shape), layer.scores(x).view(2, 2, 3, *shape).softmax(2)
    values = layer.values(x).view(2, 2, 8, *shape)
    mixed = torch.zeros_like(values)
    for row, column in cells(*shape):
        px, py = column + offsets[:, :, :, 0, row, column], row + offsets[:, :, :, 1, row, column]
        for r, c in cells(*shape):  # bilinear interpolation is a tent on every cell
            share = scores[..., row, column] * (1 - (px - c).abs()).clamp(min=0) * (1 - (py - r).abs()).clamp(min=0)
            mixed[..., row, column] += share.sum(2, keepdim=True) * values[..., r, c]
    torch.testing.assert_close(layer(x, x), finish(layer, x, mixed.flatten(1, 2)), rtol=1e-3, atol=1e-3)


def perceptron(layers, vector):
    hidden = (vector @ layers[0].weight.flatten(1).T + layers[0].bias).clamp(min=0)
    return hidden @ layers[2].weight.flatten(1).T + layers[2].bias


def test_se():
    layer, x = make("se"), torch.randn(2, 16, 5, 7).double()
    torch.testing.assert_close(layer(x, x), x * perceptron(layer.excite, x.mean((2, 3))).sigmoid()[..., None, None])


def test_a_gated_se_is_faded_in_as_any_other_kind_is():
    layer, x = make("se"), torch.randn(2, 16, 5, 7).double()
    slot = Slot("se", layer, Attachment("p3/se", None, None, {}), gated_channels=16).double()
    assert torch.equal(slot(x, {}, None), x)
    torch.nn.init.normal_(slot.gate)
    torch.testing.assert_close(slot(x, {}, None), x + slot.gate[:, None, None] * (layer(x, x) - x))


def test_eca():
    layer, x = make("eca"), torch.randn(2, 16, 5, 7).double()
    kernel, means = layer.across.weight.flatten(), functional.pad(x.mean((2, 3)), (1, 1))
    gates = torch.stack([means[:, channel : channel + 3] @ kernel for channel in range(16)], 1).sigmoid()
    torch.testing.assert_close(layer(x, x), x * gates[..., None, None])


def test_cbam():
    layer, x = make("cbam", kernel=3), torch.randn(2, 16, 5, 7).double()
    gates = perceptron(layer.excite, x.mean((2, 3))) + perceptron(layer.excite, x.flatten(2).max(2).values)
    y = x * gates.sigmoid()[..., None, None]
    pooled = functional.pad(torch.stack([y.mean(1), y.max(1).values], 1), (1, 1, 1, 1))
    for row, column in cells(5, 7):
        score = (pooled[..., row : row + 3, column : column + 3] * layer.spatial.weight).sum((1, 2, 3))
        y[..., row, column] *= score.sigmoid()[:, None]
    torch.testing.assert_close(layer(x, x), y)


def test_context():
    layer, x = make("context"), torch.randn(2, 16, 5, 7).double()
    scores = (x * layer.score.weight).sum(1, keepdim=True).exp()
    pooled = (x * scores).sum((2, 3)) / scores.sum((2, 3))
    torch.testing.assert_close(layer(x, x), x + layer.transform(pooled)[..., None, None])


def test_coordinate():
    layer, x = make("coordinate"), torch.randn(2, 16, 5, 7).double()
    expected = x.clone()
    for row, column in cells(5, 7):
        row_mean, column_mean = x[:, :, row].mean(2), x[..., column].mean(2)
        for project, mean in ((layer.rows, row_mean), (layer.columns, column_mean)):
            hidden = functional.hardswish(layer.squeeze[0](mean[..., None, None]))
            expected[..., row, column] *= project(hidden).sigmoid().flatten(1)
    torch.testing.assert_close(layer(x, x), expected)


def test_simam():
    """The paper's equations 5 and 6: each value is scaled by the sigmoid of its inverse energy."""
    layer, x = make("simam", epsilon=0.01), torch.randn(2, 16, 5, 7).double()
    variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    energy = 4 * (variance + 0.01) / ((x - mean) ** 2 + 2 * variance + 2 * 0.01)
    torch.testing.assert_close(layer(x, x), x * (1 / energy).sigmoid())


def test_ema():
    layer, x = make("ema", groups=4), torch.randn(2, 16, 5, 7).double()
    expected = []
    for group in x.split(4, dim=1):
        row_gates, column_gates = (layer.pointwise(group.mean(axis, keepdim=True)).sigmoid() for axis in (3, 2))
        first = functional.group_norm(group * row_gates * column_gates, 4, layer.gain, layer.shift)
        second = layer.local(group)
        products = [a.mean((2, 3)).softmax(1)[:, None] @ b.flatten(2) for a, b in ((first, second), (second, first))]
        expected.append(group * sum(products).view(2, 1, 5, 7).sigmoid())
    torch.testing.assert_close(layer(x, x), torch.cat(expected, 1))


def test_every_kind_means_all_of_them():
    documented = "se eca cbam context psa c2psa window area linear deformable cross coordinate simam ema temporal"
    assert set(documented.split()) <= set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_no_plugin_takes_a_built_in_name(kind):
    with pytest.raises(detector.UserError, match=kind):
        detector.register_attention(kind)


@pytest.mark.parametrize("kind", KINDS)
def test_every_weight_learns_at_batch_one_on_odd_maps(kind):
    attention = {"p2": {"type": kind, "at": "inner"}, "p5": {"type": kind}, "mid4_up": {"type": kind}}
    model = network(attention=attention).train()
    sum(part.square().mean() for branch in model(torch.rand(1, 3, 96, 160)) for part in branch[:2]).backward()
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        assert weight.grad.isfinite().all(), name
        assert weight.grad.any() or ".attention." not in name or name.endswith("bias"), name


@pytest.mark.parametrize(("scale", "device", "step"), [("n", "cpu", 1), ("x", "meta", 4)])
def test_every_kind_fits_every_node(scale, device, step):
    nodes, kinds = list(network().nodes)[1:], list(KINDS)
    for turn in range(0, len(kinds), step):
        with torch.device(device), torch.no_grad():
            model = network("plain", {n: {"type": kinds[(i + turn) % len(kinds)]} for i, n in enumerate(nodes)}, scale)
            one2many, _ = model.to(device)(torch.zeros(2, 3, 64, 96))
        assert sum(len(node.slots) for node in model.nodes.values()) == len(nodes)
        assert one2many.logits.shape == (2, 126, 3)


def test_dropout_acts_only_in_training():
    layer, x = make("window", dropout=0.5), torch.randn(2, 16, 4, 4).double()
    assert torch.equal(layer(x, x), layer(x, x))
    assert not torch.equal(layer.train()(x, x), layer(x, x))
