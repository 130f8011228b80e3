"""A timm model as the backbone."""

from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import UserError, first_line, missing_extra, some


class TimmBackbone(nn.Module):
    """Takes RGB in 0 to 1, normalises it as the timm model expects, and returns its maps by stride."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: list[int], download: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError:
            raise missing_extra(f"the backbone '{name}'", "timm") from None
        offered = _offered_strides(timm, name)
        if missing := [stride for stride in strides if stride not in offered]:
            raise UserError(f"'{name}' has no map at stride {missing[0]}. Its strides are {some(offered, 8)}.")
        self.strides = sorted(set(strides))
        last_index = {stride: index for index, stride in enumerate(offered)}
        model = _create(timm, name, [last_index[stride] for stride in self.strides], download)
        self.model = model
        self.channels = dict(zip(self.strides, model.feature_info.channels(), strict=True))
        self.channels_last = str(getattr(model, "output_fmt", "NCHW")).endswith("NHWC")
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(model.pretrained_cfg[key]).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        maps = self.model((images - self.mean) / self.std)
        if self.channels_last:
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return dict(zip(self.strides, maps, strict=True))


def _offered_strides(timm: Any, name: str) -> list[int]:
    # Only names in timm's own table, so that a weights file cannot point it at a hub or a folder.
    if ":" in name or "/" in name or not timm.is_model(name):
        nearest = get_close_matches(name.partition(".")[0], timm.list_models())
        raise UserError(f"timm has no model '{name}'. The nearest are: {some(nearest) or 'none'}.")
    try:
        config = timm.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            raise UserError(f"'{name}' is built for one input size. Choose another model, such as resnet18.")
        with torch.device("meta"):
            return timm.create_model(name, features_only=True).feature_info.reduction()
    except RuntimeError as error:
        raise UserError(f"timm cannot give feature maps for '{name}': {error}") from None


def _create(timm: Any, name: str, indices: list[int], download: bool) -> Any:
    try:
        return timm.create_model(name, pretrained=download, features_only=True, out_indices=indices)
    except Exception as error:  # the hub client raises many unrelated types
        if not download:
            raise
        raise UserError(
            f"the weights of '{name}' could not be downloaded ({first_line(error)}). "
            "Check the connection to huggingface.co, or set 'pretrained: false'."
        ) from None
