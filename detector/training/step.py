"""One optimiser step. No step reads anything back from the device."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from detector.config.recipe import Recipe
from detector.config.settings import Hardware
from detector.data.sampling.loader import Batch
from detector.loss.criterion import Loss
from detector.model.head import Output
from detector.runtime.hardware import autocast, fast_dtype, memory_format, network_input, tune_allocator
from detector.training.clip_schedule import ClipSchedule
from detector.training.distributed import World
from detector.training.ema import EMA
from detector.training.freezing import freeze_statistics
from detector.training.guards import BufferSnapshot, LossScaler, RunningStatistics
from detector.training.objective import Objective
from detector.training.optimizer import LrScales, Optimizer
from detector.training.whitening import second_moments, whitenable_layers

# Three image sizes, each wide, square or tall, on single frames and on clips. PyTorch's own limit is 8.
MOST_SHAPES = 3 * 3 * 2


def _compiled(network: Any) -> Any:
    """Past its limit of shapes, torch.compile would run the rest uncompiled."""
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, MOST_SHAPES)
    return torch.compile(network, dynamic=False)


class Step:
    def __init__(
        self, objective: Objective, recipe: Recipe, lr_scales: LrScales, world: World, hardware: Hardware
    ) -> None:
        self.recipe = recipe
        self.world = world
        self.device = world.device
        self.dtype = fast_dtype(self.device) if hardware.amp else torch.float32
        if self.device.type == "cpu":
            tune_allocator()
        self.layout = memory_format(self.device, training=True, channels_last=hardware.channels_last)
        self.objective = objective.train().to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        self.model = objective.model
        outputs = self.model.parameters_of(Output)
        whitened = whitenable_layers(self.model).keys() & lr_scales.keys() if recipe.whiten else set()
        self.optimizer = Optimizer(objective.trained(), recipe, lr_scales, outputs, self.dtype, whitened)
        if recipe.hold_statistics:
            freeze_statistics(self.model, loaded=lr_scales, in_head=recipe.hold_head_statistics)
        self.statistics = RunningStatistics(self.model, recipe.bn_momentum, self.device)
        self.ema = EMA(self.model, [self.optimizer.weights, self.statistics], recipe.ema_steps)
        self.clip_schedule = ClipSchedule(objective, recipe, lr_scales)
        self.scaler = LossScaler(self.dtype, self.device)
        self.streak = torch.zeros((), device=self.device)  # of skipped steps, up to now
        self.loss_names: list[str] = []
        self.totals = torch.zeros((), device=self.device)  # of each named loss, over the epoch's good steps
        self.parallel = world.parallel(objective)
        self.network: Any = _compiled(self.parallel) if hardware.compile else self.parallel

    def measure_whitening(self, batches: Sequence[Batch]) -> None:
        """Before the first step. Every rank ends with the same factors."""
        inputs = (network_input(batch.images, self.device, self.layout) for batch in batches)
        factors = self.optimizer.whitening_factors
        self.optimizer.whiten(second_moments(self.model, factors.keys(), inputs))
        for factor in factors.values():
            self.world.average(factor)

    def __call__(self, batches: Sequence[Batch], number: int) -> None:
        """Learn from the batches of one step. If anything is not finite, leave all as it was."""
        self.clip_schedule.begin_step(number)
        statistics_before = self.statistics.values.clone()
        loss_state = BufferSnapshot(self.objective.criterion)
        batch_losses = []
        for batch in batches:
            only_accumulates = self.world.size > 1 and batch is not batches[-1]
            with self.parallel.no_sync() if only_accumulates else nullcontext():
                batch_losses.append(self._backward(batch, len(batches)))

        with torch.no_grad():
            finite = self.scaler.unscale_and_clip(self.optimizer.collect(), self.recipe.clip)
            taken = finite.float()
            self.optimizer.step(self.recipe.lr_factor(number), taken)
            self.statistics.roll_back(statistics_before, unless=finite)
            loss_state.roll_back(unless=finite)
            self.ema.update(self.optimizer.count, taken)
            self.streak.add_(1).mul_(1 - taken)
            step_losses = torch.stack(batch_losses).sum(0).nan_to_num(0, 0, 0)
            self.totals = self.totals + step_losses * taken

    def _backward(self, batch: Batch, batches_in_step: int) -> Tensor:
        """Add one batch's gradient, and return its part of each of the step's losses."""
        losses = self.losses(batch)
        self.loss_names = list(losses)
        values = torch.stack([value for value, _ in losses.values()]) / batches_in_step
        weights = [float(weight) for _, weight in losses.values()]
        total = torch.stack(torch._foreach_mul(list(values.unbind()), weights)).sum()
        (total * self.scaler.scale).backward()
        return values.detach()

    def losses(self, batch: Batch) -> dict[str, Loss]:
        images = network_input(batch.images, self.device, self.layout)
        with autocast(self.device, self.dtype):
            outputs = self.network(images)
        return self.objective.losses(outputs, batch)

    @torch.no_grad()
    def end_epoch(self) -> dict[str, float]:
        """Bring the ranks' running statistics together, and hand over the epoch's summed losses."""
        totals = self.totals
        self.totals = totals.new_zeros(())
        loss_statistics = [buffer for buffer in self.objective.criterion.buffers() if buffer.is_floating_point()]
        for tensor in (self.statistics.values, self.ema.averages[self.statistics], totals, *loss_statistics):
            self.world.average(tensor)
        return dict(zip(self.loss_names, totals.tolist(), strict=True))

    def state(self) -> dict[str, Tensor]:
        """Live views of all that a resumed run needs, by name, so that the stored form is free of our layout."""
        groups = {
            "model": self.model.state_dict(),
            "average": self.ema.state(),
            "counter": {"steps": self.optimizer.count, "scale": self.scaler.scale, "streak": self.streak},
            **self.optimizer.state(),
            **self.objective.state(),
        }
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
