import pytest
import torch

import detector
from detector.config.settings import ModelSettings
from detector.model.attention.temporal import Temporal
from detector.model.builder import build
from detector.model.layers import Site
from detector.model.memory import Clips, Stills, Stream
from detector.model.spec import Scale
from detector.weights.architecture import choose_architecture
from detector.weights.loading import open_weights
from detector.weights.transfer import transfer
from tests.support import MINI, liven, network, save


def layer(stride):
    made = Temporal(Site(16, 16, Scale(depth=1, width=1, max_channels=64), stride), frames=3, heads=2)
    for part in made.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.running_mean.normal_(0, 0.3)
    return made.eval().requires_grad_(False)


def streamed(call, frames):
    outputs, states = [], None
    for frame in frames:
        memory = Stream(states)
        outputs.append(call(frame[None], memory))
        states = memory.next_states
    return torch.cat(outputs)


def by_formula(block, clip):
    """One softmax over all the positions of all the frames, under a mask."""
    mixer, hidden = block.mixer, block.enter(clip)
    count, _, height, width = clip.shape
    parts = mixer.qkv(hidden).unflatten(1, (mixer.heads, -1)).permute(1, 0, 3, 4, 2).flatten(1, 3)
    queries, keys, values = parts.split(mixer.widths, 2)
    frame, y, x = torch.cartesian_prod(*map(torch.arange, (count, height, width))).T
    age = frame[:, None] - frame
    visible = (age >= 0) & (age < block.frames)
    if block.window:
        visible &= torch.maximum((y[:, None] - y).abs(), (x[:, None] - x).abs()) <= block.window // 2
    key_codes, value_codes = mixer.age[age.clamp(0, block.frames - 1)].permute(2, 0, 1, 3).split(mixer.widths[1:], 3)
    scores = (queries[:, :, None] * (keys[:, None] + key_codes)).sum(3) / mixer.key_width**0.5
    weights = scores.masked_fill(~visible, -torch.inf).softmax(2)
    mixed = (weights[..., None] * (values[:, None] + value_codes)).sum(2)

    def as_maps(tokens):
        return tokens.unflatten(1, (count, height, width)).permute(1, 0, 4, 2, 3).flatten(1, 2)

    maps = as_maps(values)
    earlier = torch.cat([torch.cat([0 * maps[:age], maps[: count - age]]) for age in range(block.frames)], 1)
    places = mixer.position(earlier).unflatten(1, (block.frames, -1)).sum(1)
    return clip + block.leave(mixer.finish(hidden, as_maps(mixed) + places))


@pytest.mark.parametrize("stride", [32, 16])
def test_the_cache_equals_the_masked_clip_and_a_plain_formula(stride):
    block, clips = layer(stride), torch.randn(12, 16, 6, 7)
    wanted = torch.cat([by_formula(block, clip) for clip in clips.split(6)])
    torch.testing.assert_close(block(clips, clips, Clips(6)), wanted, rtol=1e-4, atol=1e-5)
    found = streamed(lambda frame, memory: block(frame, frame, memory), clips[:6])
    torch.testing.assert_close(found, wanted[:6], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(block(clips[:1], clips[:1]), wanted[:1], rtol=1e-4, atol=1e-5)  # a still


@pytest.mark.parametrize("stride", [32, 16])
def test_a_single_frame_trains_as_a_video_that_stands_still(stride):
    block, frames = layer(stride), torch.randn(8, 16, 6, 7)
    wanted = [by_formula(block, frame.expand(number % 4 + 1, -1, -1, -1))[-1] for number, frame in enumerate(frames)]
    torch.testing.assert_close(block(frames, frames, Stills(4)), torch.stack(wanted), rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_a_frame_changes_later_outputs_alone():
    model, clip = liven(network(MINI, {"p4": "temporal", "p5": "psa+temporal"})), torch.rand(5, 3, 64, 96)
    changed = clip.clone()
    changed[3] = 1 - changed[3]
    before, after = (model(own, Clips(5))[0].logits for own in (clip, changed))
    assert torch.equal(before[:3], after[:3]) and not torch.allclose(before[4], after[4])
    torch.testing.assert_close(streamed(lambda *call: model(*call)[0].logits, clip), before, rtol=1e-4, atol=1e-4)


def test_streams_have_memories_of_their_own_and_predict_takes_stills(tmp_path):
    model = detector.load(save(liven(network(MINI, {"p5": "temporal"})), tmp_path / "w.safetensors"))
    first, second = torch.randint(256, (2, 5, 64, 64, 3), dtype=torch.uint8).numpy()
    alone = [list(model.stream(video, conf=0)) for video in (first, second)]
    interleaved = zip(model.stream(first, conf=0), model.stream(second, conf=0), strict=True)
    assert [*map(list, zip(*interleaved, strict=True))] == alone
    same = [
        still.detections == frame.detections for still, frame in zip(model.predict(first, 0), alone[0], strict=True)
    ]
    assert same == [True, False, False, False, False]


@torch.no_grad()
def test_added_to_trained_weights_it_starts_as_the_identity(tmp_path):
    trained, clip = liven(network(MINI, {"p5": "psa"})), torch.rand(4, 3, 64, 64)
    start = open_weights(save(trained, tmp_path / "w.safetensors"))
    for stack in ("psa+temporal", "temporal+psa"):
        model = build(choose_architecture(ModelSettings(attention=[f"p5={stack}"]), start), 3)
        transfer(model, start.classes, start)
        assert torch.equal(model.eval()(clip, Clips(4))[0].logits, trained(clip)[0].logits)
