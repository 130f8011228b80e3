"""What a GPU can do for a model: how many images it holds in one step, and whether float16 works on it."""

import copy
import itertools
import math

import torch
from torch import Tensor

from detector.model.detector import Detector
from detector.model.head import ClassOutput
from detector.runtime.hardware import autocast, memory_format, tuning_kernels

USUAL = 16  # where memory is not the limit, or is not known
_USABLE = 0.6  # of the GPU's memory: the rest is for cuDNN's workspace, the loss and fragmentation
_COPIES = 12  # of the weights: gradients, momenta, learning rates, the EMA and Muon's indices
_LOGIT_COPIES = 4  # in float32: the head's maps, the same by anchor, the class loss's terms, and a gradient


def images_that_fit(model: Detector, imgsz: int, amp: bool, device: torch.device, runs: int = 1) -> int:
    """It is worked out, as a trial would depend on what else is running. `runs` share the GPU."""
    if device.type != "cuda":
        return USUAL
    memory = _USABLE * torch.cuda.get_device_properties(device).total_memory / runs
    spare = memory - _COPIES * sum(weight.nbytes for weight in model.parameters())
    image_bytes = saved_values(model, imgsz) * (2 if amp else 4) + logit_count(model, imgsz) * _LOGIT_COPIES * 4
    return 2 ** int(math.log2(max(spare / image_bytes, 1)))


def logit_count(model: Detector, imgsz: int) -> int:
    """Of one image, over the head's branches. With a thousand classes, they outweigh the network's maps."""
    outputs = [layer for layer in model.head.modules() if isinstance(layer, ClassOutput)]
    strides = itertools.cycle(model.levels)
    return sum(output.out_channels * (imgsz // stride) ** 2 for output, stride in zip(outputs, strides, strict=False))


def float16_works(model: Detector, imgsz: int, device: torch.device) -> bool:
    """Some cards, such as the GTX 16 series, give NaN from float16 convolutions. Only a trial shows which."""
    layout = memory_format(device, training=True)
    trial = copy.deepcopy(model).train().to(device, memory_format=layout)  # type: ignore[call-overload]
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), tuning_kernels(True):
        images = torch.rand(2, 3, imgsz, imgsz).to(device, memory_format=layout)
        with autocast(device, torch.float16):
            branches = trial(images)
        total = torch.stack([branch.logits.mean() + branch.distances.mean() for branch in branches]).sum()
        total.backward()
    gradients = [weight.grad for weight in trial.parameters() if weight.grad is not None]
    return all(bool(values.isfinite().all()) for values in (total, *gradients))


def saved_values(model: Detector, imgsz: int) -> int:
    """The values that the backward pass keeps of one image, scaled up from a small one."""
    side = min(imgsz, 4 * model.stride)
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.ndim == 4 and len(tensor) == 2:  # a map, and not a kernel
            saved[tensor.data_ptr()] = tensor
        return tensor

    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        copy.deepcopy(model).train()(torch.zeros(2, 3, side, side))
    small_image_values = sum(tensor[0].numel() for tensor in saved.values())
    return round(small_image_values * (imgsz / side) ** 2)
