"""A heat map that works for any block: where its output raises the scores, as in LayerCAM (Jiang, 2021)."""

import torch
from torch import Tensor, nn

from detector.model.detector import Detector
from detector.ops.anchors import make_anchors
from detector.postprocess.tensors import boxes_and_logits


@torch.enable_grad()
def gradient_map(
    deployed: Detector, layer: nn.Module, images: Tensor, point: tuple[float, float] | None = None
) -> Tensor:
    """[height, width] in 0 to 1, on `layer`'s map, for one image. It explains all scores, or those near a point."""
    outputs: list[Tensor] = []

    def keep(_: nn.Module, __: object, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[-1]

    with layer.register_forward_hook(keep):
        _, logits = boxes_and_logits(deployed(images), deployed.levels)
    scores = logits[0].amax(0).sigmoid()  # of each anchor's best class
    if point:
        anchors = make_anchors((images.shape[2], images.shape[3]), deployed.levels, images.device)
        distances = (anchors.points - scores.new_tensor(point)[:, None]).abs()
        is_near = (distances <= anchors.strides).all(0)
        scores = scores * is_near
    (gradient,) = torch.autograd.grad(scores.square().sum(), outputs[0], materialize_grads=True)
    contributions = gradient.relu() * outputs[0].detach()
    heat = contributions[0].sum(0).relu()
    return heat / heat.max().clamp(min=1e-30)
