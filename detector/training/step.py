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
from detector.training.guards import LossScaler, RunningStatistics
from detector.training.objective import Objective
from detector.training.optimizer import LrScales, Optimizer


class Step:
    def __init__(self, objective: Objective, recipe: Recipe, lr_scales: LrScales, world: World, use: Hardware) -> None:
        self.recipe, self.world, self.device = recipe, world, world.device
        self.dtype = fast_dtype(self.device) if use.amp else torch.float32
        if self.device.type == "cpu":
            tune_allocator()
        self.layout = memory_format(self.device, training=True, channels_last=use.channels_last)
        self.objective = objective.train().to(self.device, memory_format=self.layout)  # type: ignore[call-overload]
        model = self.model = objective.model
        self.optimizer = Optimizer(objective.trained(), recipe, lr_scales, model.parameters_of(Output), self.dtype)
        self.statistics = RunningStatistics(model, recipe.bn_momentum, self.device)
        self.ema = EMA(model, [self.optimizer.weights, self.statistics], recipe.ema_steps)
        self.clip_schedule = ClipSchedule(objective, recipe, lr_scales)
        self.scaler = LossScaler(self.dtype, self.device)
        self.streak = torch.zeros((), device=self.device)  # of skipped steps, up to now
        self.names: list[str] = []
        self.totals = torch.zeros((), device=self.device)  # of each named loss, over the epoch's good steps
        self.parallel = world.parallel(objective)
        self.network: Any = torch.compile(self.parallel, dynamic=False) if use.compile else self.parallel

    def __call__(self, batches: Sequence[Batch], number: int) -> None:
        """Learn from the batches of one step. If anything is not finite, leave all as it was."""
        self.clip_schedule.begin_step(number)
        before, logged = self.statistics.values.clone(), []
        for batch in batches:
            with self.parallel.no_sync() if self.world.size > 1 and batch is not batches[-1] else nullcontext():
                losses = self.losses(batch)
                values = torch.stack([value for value, _ in losses.values()]) / len(batches)
                weighted = torch._foreach_mul(list(values.unbind()), [float(weight) for _, weight in losses.values()])
                (torch.stack(weighted).sum() * self.scaler.scale).backward()
            logged.append(values.detach())

        with torch.no_grad():
            finite = self.scaler.unscale_and_clip(self.optimizer.collect(), self.recipe.clip)
            taken = finite.float()
            self.optimizer.step(self.recipe.lr_factor(number), taken)
            self.statistics.roll_back(before, unless=finite)
            self.ema.update(self.optimizer.count, taken)
            self.streak.add_(1).mul_(1 - taken)
            self.names, self.totals = list(losses), self.totals + torch.stack(logged).sum(0).nan_to_num(0, 0, 0) * taken

    def losses(self, batch: Batch) -> dict[str, Loss]:
        images = network_input(batch.images, self.device, self.layout)
        with autocast(self.device, self.dtype):
            outputs = self.network(images)
        return self.objective.losses(outputs, batch)

    def end_epoch(self) -> dict[str, float]:
        """Bring the ranks' BatchNorm statistics together, and hand over the epoch's summed losses."""
        totals, self.totals = self.totals, self.totals.new_zeros(())
        for tensor in (self.statistics.values, self.ema.averages[self.statistics], totals):
            self.world.average(tensor)
        return dict(zip(self.names, totals.tolist(), strict=True))

    def state(self) -> dict[str, Tensor]:
        """Live views of all that a resumed run needs, by name, so that the stored form is free of our layout."""
        counters = {"steps": self.optimizer.count, "scale": self.scaler.scale, "streak": self.streak}
        groups = {"model": self.model.state_dict(), "average": self.ema.state(), "counter": counters}
        groups |= self.optimizer.state() | {"auxiliary": self.objective.auxiliary.state_dict()}
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
