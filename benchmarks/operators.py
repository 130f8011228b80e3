"""Count the operator calls of one step on the GPU's code path, on tensors that hold no values."""

from collections import Counter
from typing import Any

import torch
from measure import report
from torch.utils._python_dispatch import TorchDispatchMode

from detector.config.settings import Hardware, TrainSettings
from detector.data.sampling.loader import Batch
from detector.model.builder import build
from detector.model.spec import Architecture, read_spec
from detector.ops.anchors import Predictions
from detector.training.distributed import World
from detector.training.objective import Objective, Outputs
from detector.training.prepare import prepare
from detector.training.step import Step


class Calls(TorchDispatchMode):
    """Views are counted apart, as they launch nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.counts["views" if operator.is_view else "kernels"] += 1
        return operator(*arguments, **keywords or {})


def main() -> None:
    recipe = prepare(TrainSettings(data="demo", model="default", imgsz=640, batch=16)).record.recipe
    objective = Objective(build(Architecture(spec=read_spec("default"), scale="n"), 80), recipe)
    step = Step(objective, recipe, {}, World(torch.device("meta")), Hardware(amp=False))
    corners = 500 * torch.rand(160, 2)
    numbers = torch.arange(160)
    batch = Batch(
        images=torch.zeros(16, 640, 640, 3, dtype=torch.uint8),
        boxes=torch.cat([corners, corners + 100], 1),
        labels=numbers % 80,
        batch_idx=numbers // 10,
    )
    step([batch], 0)

    with Calls() as whole:
        step([batch], 1)
    distances, *logits = (torch.zeros(16, 8400, width, device="meta", requires_grad=True) for width in (4, 80, 80))
    with Calls() as loss:
        branches = [Predictions(distances, branch_logits) for branch_logits in logits]
        losses = objective.losses(Outputs(branches), batch)
        torch.stack([value for value, _ in losses.values()]).sum().backward()
    with Calls() as optimiser, torch.no_grad():
        step.optimizer.step(1.0, torch.ones((), device="meta"))
    report({"step": whole.counts, "loss_forward_and_backward": loss.counts, "optimiser": optimiser.counts})


if __name__ == "__main__":
    main()
