"""Read a `run.json` of format 1, whose recipe held only a part of the hyperparameters."""

from typing import Any

from detector.config.recipe import Recipe

_RENAMED = {
    "iterations": "muon_iterations", "decay": "cooldown", "norm_momentum": "bn_momentum",
    "one_weight": "one2one_weight", "overlap_power": "tal_beta", "sides": "imgsz_schedule",
}  # fmt: skip
# What that release had no setting for, or another default for. These stay, whatever becomes of today's defaults.
RELEASED = {
    "progressive_start": 0.6, "cooldown": 0.6, "adam_betas": [0.9, 0.99], "box_gain": 7.5, "class_gain": 2.0,
    "l1_gain": 1.5, "one2one_weight": 0.5, "tal_alpha": 0.5, "tal_beta": 2.0, "tal_topk": 10, "one2one_topk": 7,
    "dfl_gain": 1.5, "nms": False, "max_det": None, "channels_last": None,
    "box_loss": "ciou", "flipud": 0.0, "rotate90": 0.0, "rect": False, "frame_step": 2, "clip_share": 0.35,
    "reduce_jpeg": False, "tile": None, "teacher": None, "unlabelled": None, "teacher_gain": 40.0, "progressive": True,
}  # fmt: skip


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    fitted = dict.fromkeys(("adam_lr", "momentum", "muon_iterations", "bn_momentum", "ema_steps"))
    settings = RELEASED | fitted | {"logger": []} | stored["settings"]
    recipe = settings | {"clip_frames": 1} | {_RENAMED.get(key, key): value for key, value in stored["recipe"].items()}
    return stored | {"settings": settings, "recipe": {key: recipe[key] for key in Recipe.model_fields}}
