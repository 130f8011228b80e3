"""One optimiser step, and all the state that it changes. No step reads anything back from the device."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detector.config.recipe import Recipe
from detector.config.settings import TrainSettings
from detector.data.loader import Batch
from detector.loss.candidates import Targets
from detector.loss.criterion import Balance, detection_loss
from detector.model.detector import Detector
from detector.ops.anchors import Predictions, make_grid
from detector.runtime.hardware import fast_dtype, tune_allocator
from detector.training.distributed import World
from detector.training.flat import Layout
from detector.training.optimizer import Optimizer


class _SharedBoxes(nn.Module):
    """Both branches train one box tower, which then learns from ten cells an object and not from one."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model
        model.one.boxes.requires_grad_(False)  # it takes the shared tower's weights when they are saved

    def forward(self, images: Tensor) -> tuple[Predictions, Predictions]:
        features = self.model.features(images)
        many = self.model.many(features)
        return many, Predictions(many.distances, self.model.one.logits([x.detach() for x in features]))


class Learner:
    def __init__(
        self, model: Detector, recipe: Recipe, settings: TrainSettings, shares: Mapping[str, float], world: World
    ) -> None:
        self.model, self.recipe, self.clip, self.world = model.to(world.device), recipe, settings.clip, world
        self.device = device = world.device
        self.dtype = fast_dtype(device) if settings.amp else torch.float32
        if device.type == "cpu":
            tune_allocator()
        network = _SharedBoxes(model)
        self._start_training()
        self.optimizer = Optimizer(model, recipe, shares, self.dtype)

        live = {f"{prefix}.{name}": buffer for prefix, layer in model.named_modules() if layer.training
                for name, buffer in layer.named_buffers(recurse=False) if name.startswith("running_")}  # fmt: skip
        self._statistic_names, self._layout = list(live), Layout(list(live.values()))
        self.statistics = self._layout.adopt(list(live.values()), device)
        self.average_weights, self.average_statistics = self.optimizer.weights.clone(), self.statistics.clone()

        # Only float16 needs its loss scaled. torch's GradScaler would read the outcome of every step on the host.
        self.scale = torch.full((), 1024.0 if self.dtype == torch.float16 else 1.0, device=device)
        self.streak = torch.zeros((), device=device)  # of skipped steps, up to now
        self.losses = torch.zeros(2, 3, device=device)  # summed over the epoch's good steps
        self._mix = torch.tensor([[1 - recipe.one_weight], [recipe.one_weight]], device=device)

        with warnings.catch_warnings():
            # Its successor, forward_sync_buffers, needs torch 2.13.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
            self.shared = DistributedDataParallel(network, broadcast_buffers=False) if world.size > 1 else None
        self.network: Any = self.shared or network
        if settings.compile:
            self.network = torch.compile(self.network, dynamic=False)

    def _start_training(self) -> None:
        self.model.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = self.recipe.norm_momentum
                layer.train(layer.weight is None or layer.weight.requires_grad)  # a frozen node keeps its statistics

    def step(self, batches: Sequence[Batch], number: int) -> None:
        """Learn from the batches of one step. If anything is not finite, leave all as it was."""
        before = self.statistics.clone()
        losses = torch.zeros_like(self.losses)
        for batch in batches:
            with self.shared.no_sync() if self.shared and batch is not batches[-1] else nullcontext():
                terms = self._losses(batch) / len(batches)
                ((terms * self._mix).sum() * self.scale).backward()
            losses += terms.detach()

        with torch.no_grad():
            gradient = self.optimizer.collect()
            norm = gradient.square().sum().sqrt() / self.scale
            finite = norm.isfinite()  # the same on every rank, as the gradient is
            taken = finite.float()
            gradient.mul_((self.clip / (norm + 1e-6)).clamp(max=1) / self.scale).masked_fill_(~finite, 0)
            self.optimizer.step(self.recipe.rate(number), taken)
            torch.where(finite & self.statistics.isfinite().all(), self.statistics, before, out=self.statistics)

            # The average starts short, so that it never remembers the first weights.
            share = taken / (1 + self.optimizer.count / 10).clamp(max=self.recipe.ema_steps)
            self.average_weights.lerp_(self.optimizer.weights, share)
            self.average_statistics.lerp_(self.statistics, share)
            self.losses += losses.nan_to_num(0, 0, 0) * taken
            self.streak.add_(1).mul_(1 - taken)
            if self.dtype == torch.float16:
                self.scale.mul_(torch.where(finite, 2 ** (1 / 1000), 0.5)).clamp_(1, 2**16)

    def _losses(self, batch: Batch) -> Tensor:
        images = batch.images.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255)
        with torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext():
            many, one = self.network(images)
        grid = make_grid((images.shape[2], images.shape[3]), self.model.levels, self.device)
        balance = Balance(self.recipe.class_gain, self.recipe.overlap_power)
        return detection_loss(many, one, Targets(batch.boxes, batch.labels, batch.batch_idx), grid, balance)

    def end_epoch(self) -> Tensor:
        """Bring the ranks' BatchNorm statistics together, and hand over the epoch's summed losses."""
        for tensor in (self.statistics, self.average_statistics, self.losses):
            self.world.average(tensor)
        losses, self.losses = self.losses, torch.zeros_like(self.losses)
        return losses

    def averaged(self) -> dict[str, Tensor]:
        """The model's state with the moving average in place of all that is trained."""
        state = self.model.state_dict() | self._named(self.average_weights, self.average_statistics)
        return state | {f"one{key[4:]}": tensor for key, tensor in state.items() if key.startswith("many.boxes.")}

    def _named(self, weights: Tensor, statistics: Tensor | None = None) -> dict[str, Tensor]:
        named = dict(zip(self.optimizer.names, self.optimizer.layout.views(weights), strict=True))
        if statistics is not None:
            named.update(zip(self._statistic_names, self._layout.views(statistics), strict=True))
        return named

    def state(self) -> dict[str, Tensor]:
        """Live views of all that a resumed run needs, by name, so that the stored form is free of our layout."""
        optimizer = self.optimizer
        groups = {
            "model": self.model.state_dict(),
            "average": self._named(self.average_weights, self.average_statistics),
            "momentum": self._named(optimizer.momentum),
            "variance": {n: v for n, v in self._named(optimizer.variance).items()
                         if v.storage_offset() >= optimizer.rest.start},
            "counter": {"steps": optimizer.count, "scale": self.scale, "streak": self.streak},
        }  # fmt: skip
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
