"""The assigner and loss of both heads, forward and backward: 300 boxes an image, 80 classes, batch 16, 640 px."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from measure import measure, report

BATCH, BOXES, CLASSES, SIDE, LEVELS = 16, 300, 80, 640, (8, 16, 32)


def run(system: str) -> None:
    import resource

    import torch

    from detector.config.recipe import Losses
    from detector.loss.candidates import Targets
    from detector.loss.criterion import Criterion
    from detector.ops.anchors import Predictions

    torch.manual_seed(0)
    count, anchors = BATCH * BOXES, sum((SIDE // stride) ** 2 for stride in LEVELS)
    sides = 8 * 32 ** torch.rand(count, 1) * 2 ** (torch.rand(count, 2) - 0.5)  # log-uniform, about 8 to 256 px
    centres = sides / 2 + torch.rand(count, 2) * (SIDE - sides)
    labels, images = torch.randint(CLASSES, (count,)), torch.arange(count) // BOXES
    layout = (lambda x: x) if system == "ours" else (lambda x: x.mT.contiguous())  # each as its own head gives them
    heads = [
        [
            layout(x).requires_grad_()
            for x in (4 * torch.rand(BATCH, anchors, 4), torch.randn(BATCH, anchors, CLASSES) - 4)
        ]
        for _ in range(2)
    ]
    if system == "ours":
        targets = Targets(torch.cat([centres - sides / 2, centres + sides / 2], 1), labels, images)
        ours = Criterion(Losses(), LEVELS)

        def loss() -> torch.Tensor:
            losses = ours([Predictions(*head) for head in heads], targets, (SIDE, SIDE))
            return torch.stack([loss.value for loss in losses.values()])
    else:
        import peer  # noqa: F401  (keeps the peer offline)
        from ultralytics.cfg import get_cfg
        from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel("yolo26n.yaml", nc=CLASSES, verbose=False)
        model.args = get_cfg()
        criterion = model.init_criterion()
        maps = [torch.zeros(BATCH, 1, SIDE // stride, SIDE // stride) for stride in LEVELS]
        many, one = ({"boxes": boxes, "scores": scores, "feats": maps} for boxes, scores in heads)
        batch = {"batch_idx": images.float(), "cls": labels[:, None].float()}
        batch["bboxes"] = torch.cat([centres, sides], 1) / SIDE

        def loss() -> torch.Tensor:
            return criterion({"one2many": many, "one2one": one}, batch)[0]

    before, seconds = psutil.Process().memory_info().rss, []
    for _ in range(4):
        started = time.perf_counter()
        torch.autograd.grad(loss().sum(), [*heads[0], *heads[1]])
        seconds.append(time.perf_counter() - started)
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(json.dumps({"seconds": median(seconds[1:]), "added_mb": added / 1e6}))


if __name__ == "__main__":
    if sys.argv[1:]:
        run(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            printed = (measure([sys.executable, __file__, s], Path(folder, "log")).output for s in ("peer", "ours"))
            theirs, ours = (json.loads(text.splitlines()[-1]) for text in printed)
        report({"peer": theirs, "ours": ours, "ratios": {key: ours[key] / theirs[key] for key in ours}})
