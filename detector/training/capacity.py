"""How many images a GPU holds in one step. It is worked out, as a trial would depend on what else is running."""

import copy
import math

import torch
from torch import Tensor

from detector.model.detector import Detector

USUAL = 16  # where memory is not the limit, or is not known
_USABLE = 0.6  # of the GPU's memory: the rest is for cuDNN's workspace, the loss and fragmentation
_COPIES = 12  # of the weights: gradients, momenta, rates, the EMA and Muon's indices


def images_that_fit(model: Detector, imgsz: int, amp: bool, device: torch.device) -> int:
    if device.type != "cuda":
        return USUAL
    memory = _USABLE * torch.cuda.get_device_properties(device).total_memory
    spare = memory - _COPIES * sum(weight.nbytes for weight in model.parameters())
    image_bytes = saved_values(model, imgsz) * (2 if amp else 4)
    return 2 ** int(math.log2(max(spare / image_bytes, 1)))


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
