import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detector.config.settings import Hardware
from detector.data.sampling.loader import Batch
from detector.loss import criterion
from detector.loss.iou import BOX_LOSSES, ciou_loss
from detector.model.attention import KINDS
from detector.runtime.hardware import fast_dtype
from detector.training import muon, optimizer, step as step_module
from detector.training.batches import requests
from detector.training.distributed import World
from detector.training.guards import LossScaler
from detector.training.muon import orthogonalise
from detector.training.objective import Objective
from detector.training.optimizer import Optimizer
from detector.training.step import Step
from tests.support import MINI, TINY, network, recipe_for

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=cuda)]


def make(device="cpu", attention=None, amp=True, compile=False, model=MINI, **given):
    recipe = recipe_for(100, 64, epochs=10, **given)
    return Step(
        Objective(network(model, attention), recipe),
        recipe,
        {},
        World(torch.device(device)),
        Hardware(amp=amp, compile=compile),
    )


def batch(device="cpu", objects=3):
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[4.0, 4, 40, 44], [30, 20, 60, 50], [10, 10, 22, 30]])
    images = images.pin_memory() if device == "cuda" else images
    return Batch(images, boxes[:objects], torch.tensor([0, 1, 2])[:objects], torch.tensor([0, 0, 1])[:objects])


@pytest.mark.parametrize("shape", [(16, 144), (144, 16), (32, 48), (8, 8)])
def test_orthogonalising_is_the_polynomial_of_the_singular_values(shape):
    matrices = torch.randn(3, *shape) * torch.logspace(0, -3, shape[0])[:, None]
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    wanted = (left * values[:, None] @ right).float()
    torch.testing.assert_close(orthogonalise(matrices, 5, torch.float32), wanted, rtol=0, atol=0.01)


def test_the_optimiser_agrees_with_torchs_muon_and_adam():
    ours = torch.nn.Sequential(torch.nn.Conv2d(5, 7, 3), torch.nn.Conv2d(7, 21, 1), torch.nn.Conv2d(5, 7, 3))
    theirs = [
        torch.nn.Parameter(p.detach().clone().flatten(1) if p.ndim == 4 else p.detach().clone())
        for p in ours.parameters()
    ]
    recipe = recipe_for(100, 64, epochs=10, batch=16, lr=0.01)
    optimizer = Optimizer(dict(ours.named_parameters()), recipe, {}, (), torch.float32)
    references = [
        torch.optim.Muon(theirs[0::2], recipe.lr, recipe.weight_decay, recipe.momentum),
        torch.optim.Adam(theirs[1::2], recipe.adam_lr, (0.9, 0.99)),
    ]
    for _ in range(5):
        for one, other in zip(ours.parameters(), theirs, strict=True):
            one.grad = torch.randn(one.shape)
            other.grad = one.grad.reshape(other.shape).clone()
        optimizer.collect()
        with torch.no_grad():
            optimizer.step(1.0, torch.ones(()))
        for reference in references:
            reference.step()
    for one, other in zip(ours.parameters(), theirs, strict=True):
        torch.testing.assert_close(one.reshape(other.shape), other, rtol=0, atol=1e-3 if one.ndim == 4 else 1e-6)


class Stateful(torch.nn.Module):
    """A box loss with a parameter, a buffer that changes in place, and one that is assigned anew."""

    def __init__(self):
        super().__init__()
        self.power = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.ones(()))

    def forward(self, predicted, target):
        losses = ciou_loss(predicted, target)
        self.calls += 1
        self.mean = 0.9 * self.mean + 0.1 * losses.detach().mean()
        return losses * self.power / self.mean


def test_a_loss_has_its_parameters_trained_and_its_state_saved_and_moved(monkeypatch):
    monkeypatch.setitem(BOX_LOSSES, "stateful", Stateful)
    step = make(box_loss="stateful")
    step([batch()], 0)
    state = step.state()
    assert state["criterion/box_loss.power"] < 1 and state["criterion/box_loss.mean"] != 1
    assert state["criterion/box_loss.calls"] == 1
    on_device = make("meta", amp=False, box_loss="stateful")
    on_device([batch()], 0)
    assert all(tensor.is_meta for tensor in on_device.state().values())


@pytest.mark.parametrize("device", DEVICES)
def test_a_non_finite_step_changes_nothing(device, monkeypatch):
    monkeypatch.setitem(BOX_LOSSES, "stateful", Stateful)
    step = make(device, box_loss="stateful")
    step([batch(device)], 0)
    before = copy.deepcopy(step.state())
    with step.model.nodes["p3"].register_forward_hook(lambda _, __, output: output * float("inf")):
        step([batch(device)], 1)
    changed = {name for name, tensor in step.state().items() if not torch.equal(tensor, before[name])}
    assert {name for name in changed if not name.endswith("num_batches_tracked")} - {"counter/scale"} == {
        "counter/streak"
    }
    step([batch(device)], 2)
    assert (int(step.streak), int(step.optimizer.count)) == (0, 2)


def gradient_of(batches, **given):
    """What the optimiser is handed."""
    step, seen = make(amp=False, **given), []
    step.optimizer.step = lambda *_: seen.append(step.optimizer.gradient.clone())
    step(batches, 0)
    return seen[0]


def test_accumulating_takes_the_mean_of_the_gradients():
    batches = [batch(), batch(objects=1)]
    first, second = (gradient_of([one], clip=1e9) for one in batches)
    assert (first - second).norm() > 0.1 * first.norm()
    torch.testing.assert_close(gradient_of(batches, clip=1e9), (first + second) / 2, rtol=1e-3, atol=1e-4)


def test_clipping_shortens_the_gradient_and_keeps_its_direction():
    whole = gradient_of([batch()], clip=1e9)
    assert whole.norm() > 1
    torch.testing.assert_close(gradient_of([batch()], clip=0.5), 0.5 * whole / whole.norm(), rtol=1e-3, atol=1e-7)


def test_the_ema_follows_its_formula():
    step = make(amp=False, ema_steps=1.6)
    wanted = {name: tensor.clone() for name, tensor in step.ema.state().items()}
    for number in range(4):
        step([batch()], number)
        live, decay = step.model.state_dict(), 1 - 1 / min(1 + (number + 1) / 4, 1.6)
        wanted = {name: decay * tensor + (1 - decay) * live[name] for name, tensor in wanted.items()}
    saved = step.ema.model().state_dict()
    assert any(".running_var" in name for name in wanted)
    torch.testing.assert_close({name: saved[name] for name in wanted}, wanted)


def test_the_fp16_scale_is_undone_grows_slowly_and_halves_on_overflow():
    scaler, gradient = LossScaler(torch.float16, torch.device("cpu")), torch.tensor([1024.0, 2048.0])
    assert scaler.unscale_and_clip(gradient, 10) and gradient.tolist() == [1, 2]
    for _ in range(999):
        scaler.unscale_and_clip(torch.ones(2), 10)
    assert float(scaler.scale) == pytest.approx(2048, rel=1e-3)
    gradient = torch.tensor([float("inf"), 1])
    assert not scaler.unscale_and_clip(gradient, 10) and not gradient.any()
    assert float(scaler.scale) == pytest.approx(1024, rel=1e-3)


def test_the_loss_scale_does_not_reach_the_optimiser(monkeypatch):
    plain = gradient_of([batch()], clip=1e9)
    monkeypatch.setattr(step_module, "LossScaler", lambda _, device: LossScaler(torch.float16, device))
    torch.testing.assert_close(gradient_of([batch()], clip=1e9), plain)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.dtypes = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.calls.append(function.__name__)
        self.dtypes.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize(("native", "allowed"), [(False, True), (True, False), (True, True)])
def test_bf16_is_used_only_where_it_is_native(monkeypatch, native, allowed):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native, "avx512_vnni": True})
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: allowed, raising=False)
    step = make(model=TINY, attention={"p2": "linear", "p3": "window", "p4": "deformable", "mid4": "context"})
    with Recorder() as recorder:
        step([batch()], 0)
    assert (torch.bfloat16 in recorder.dtypes) == (native and allowed)
    assert int(step.optimizer.count) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_reads_no_value_from_the_device(kind):
    """Meta tensors hold no values, so any read of one raises. This holds the CUDA path's promise without a GPU."""
    step = make("meta", {"p4": kind}, amp=False)
    step([batch(), batch(objects=0)], 0)
    with pytest.raises(RuntimeError, match="meta"):
        int(step.streak)


@cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_no_cuda_step_waits_on_the_host(monkeypatch, kind, dtype):
    if dtype == torch.bfloat16 and fast_dtype(torch.device("cuda")) != dtype:
        pytest.skip("this GPU has no bf16")
    monkeypatch.setattr(step_module, "fast_dtype", lambda _: dtype)
    step, batches = make("cuda", {"p4": kind}), [batch("cuda"), batch("cuda", 0)]
    step(batches, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for number in range(1, 12):
            step(batches, number)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert int(step.optimizer.count) > 1


@cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_gives_the_cpus_losses(compiled):
    steps = make(amp=False), make("cuda", amp=False, compile=compiled)
    for step in steps:
        step([batch()], 0)
    torch.testing.assert_close(steps[1].end_epoch(), steps[0].end_epoch(), rtol=0.05, atol=0.05)


@pytest.mark.parametrize(("images", "epochs"), [(1, 1), (200, 30), (5000, 100), (118_000, 100), (118_000, 600)])
@pytest.mark.parametrize("world", [1, 3])
def test_the_recipe_fits_the_run(images, epochs, world):
    recipe = recipe_for(images, 640, world, epochs=epochs)
    assert (
        0
        < recipe.lr_factor(recipe.steps - 1)
        <= max(recipe.lr_factor(step) for step in range(0, recipe.steps, recipe.steps // 50 + 1))
        == 1
    )
    assert recipe.ema_steps <= max(recipe.steps / 10, 1) and recipe.lr * recipe.weight_decay * recipe.steps < 6
    assert (
        recipe.imgsz_schedule == sorted(recipe.imgsz_schedule)
        and recipe.imgsz_schedule[-1] == 640
        and len(set(recipe.imgsz_schedule)) <= 3
    )
    assert images < 100_000 or 48 <= recipe.batch * recipe.accumulate <= 66
    seen = [
        i for rank in range(world) for request in requests(recipe, epochs - 1, rank, world) for i in request.indices
    ]
    assert sorted(seen) == list(range(len(seen))) and 0 <= len(seen) - images < recipe.batch * recipe.accumulate


def test_the_recipe_of_a_short_run():
    recipe = recipe_for(448, 320, epochs=15)
    fitted = recipe.batch, recipe.steps, recipe.lr, recipe.adam_lr, recipe.weight_decay
    assert fitted == pytest.approx((8, 840, 0.015 * (400 / 840) ** 0.25, 0.01 * (400 / 840) ** 0.25, 0.1))


class Calls(TorchDispatchMode):
    """Each operator that would launch a kernel, with the shapes that it is given."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not operator.is_view:
            self.seen.append((operator, [own.shape for own in arguments if getattr(own, "is_meta", False)]))
        return operator(*arguments, **keywords or {})


def crowded(objects, seed):
    corners = torch.rand(objects, 2, generator=torch.Generator().manual_seed(seed)) * 40
    boxes = torch.cat([corners, corners + 3 + 10 * seed], 1)
    return Batch(batch().images, boxes, torch.arange(objects) % 3, torch.arange(objects) * 2 // max(objects, 1))


def test_off_the_cpu_no_shape_depends_on_the_boxes():
    step, records = make("meta", amp=False), []
    for seed, objects in enumerate((1, 0, 7, 200)):
        with Calls() as calls:
            step([crowded(objects, seed)], 0)
        records.append([call for call in calls.seen if call[1]])
    assert records[1] == records[2] == records[3]


def test_the_padded_loss_and_optimiser_of_a_gpu_give_the_cpus_step(monkeypatch):
    exact = make(amp=False, model=TINY)
    exact([crowded(7, 1)], 5)
    find, group = criterion.find_candidates, optimizer.make_buckets
    monkeypatch.setattr(criterion, "find_candidates", lambda *call, padded: find(*call, padded=True))
    monkeypatch.setattr(optimizer, "make_buckets", lambda matrices, _: group(matrices, torch.device("meta")))
    monkeypatch.setattr(muon, "PaddedBucket", lambda own, _, kind=muon.PaddedBucket: kind(own, torch.device("cpu")))
    padded = make(amp=False, model=TINY)
    start = padded.optimizer.weights.values.clone()
    padded([crowded(7, 1)], 5)
    assert padded.end_epoch() == pytest.approx(exact.end_epoch(), rel=1e-5)
    moves = [
        step.optimizer.weights.values[step.optimizer.muon] - start[step.optimizer.muon] for step in (padded, exact)
    ]
    assert (moves[0] - moves[1]).norm() < 0.01 * moves[1].norm()
