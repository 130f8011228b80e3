"""The flags that people bring from Ultralytics, YOLOv5 and other trainers, and what does their job here.

Each table's key lists names, with `_` for `-`. An entry is used only on a command that has the flags that it names.
"""

import re

from detector.cli.commands import COMMANDS
from detector.config.schema import setting_of

# Our flag that takes the same value. Those that have the same name and meaning are not listed.
_RENAMED = {
    "img img_size image_size imagesize input_size size resolution tsize": "--imgsz",
    "batch_size batchsize bs b": "--batch",
    "num_epochs max_epochs max_epoch n_epochs": "--epochs",
    "num_workers": "--workers",
    "dataset data_dir data_path": "--data",
    "output output_dir out_dir outdir save_dir o": "--out",
    "checkpoint ckpt pretrained model": "--weights",
    "weights": "--model",
    "input image images video": "--source",
    "gpu devices": "--device",
    "conf_thres conf_thresh conf_threshold confidence threshold": "--conf",
    "iou_thres iou_thresh iou_threshold": "--iou",
    "topk_all": "--max-det",
    "agnostic_nms": "--agnostic",
    "save": "--draw",
    "distill_model": "--teacher",
    "learning_rate": "--lr",
    "box": "--box-gain",
    "cls": "--class-gain",
    "dfl": "--dfl-gain",
    "translate": "--shift",
    "fliplr": "--flip",
    "hsv_h": "--hue",
    "hsv_s": "--saturation",
    "hsv_v": "--brightness",
}

# Our arguments, for a switch that is on.
_SWITCHES = {
    "half fp16": "--precision fp16",
    "int8": "--precision int8",
    "save_txt": "--format yolo",
    "save_json": "--save-predictions predictions.json",
    "visualize": "--attention-maps",
    "single_cls": "--single-class",
    "nosave": "--draw false",
    "noval no_val": "--val-every 0",
}

# What to know where no flag takes the same value.
_NOTES = {
    "optimizer adam": "the optimiser is Muon with Adam, and its settings are automatic",
    "lr0": "use --lr, but do not carry the value over, as the optimiser differs",
    "lrf cos_lr linear_lr": "the learning rate falls linearly to 0, over the last --cooldown fraction of the run",
    "nbs": "use --accumulate, the number of batches in an optimiser step",
    "warmup_epochs": "use --warmup, a fraction of the run",
    "close_mosaic": "use --mosaic-off, a fraction of the epochs",
    "degrees": "there is no free rotation, but --rotate90 gives quarter turns",
    "shear perspective mixup cutmix copy_paste erasing auto_augment bgr": "there is no such augmentation",
    "augment": "there is no test-time augmentation, but --tile helps with small objects",
    "hyp": "put hyperparameters in a YAML file for --config, under the names of our flags",
    "cfg": "a network's YAML goes to --model, and a YAML of settings to --config",
    "model_cfg cfg": "a network's YAML goes to --model",
    "task mode": "the only task is detection, and the command is the first word after `detector`",
    "time": "use --minutes, which takes minutes and not hours",
    "nc num_classes": "the classes come from the data",
    "exist_ok": "a run is never overwritten, and --resume continues one",
    "deterministic": "training is repeatable, and --seed fixes the initial weights and every batch",
    "seed": "use --seeds, the number of runs of each variant",
    "project name": "use --out, with the whole path",
    "plots noplots": "plots are always written with the other results",
    "simplify": "every ONNX file is simplified",
    "quantize": "use --precision fp16 or --precision int8",
    "half fp16": "mixed precision is on where the hardware has it, and --amp false turns it off",
    "source": "use --data, for images with labels",
    "data": "use --source, for the images or video to run on",
}
_NOTES_BY_COMMAND = {
    "export": {
        "format include": "the only format is ONNX, so leave it out",
        "batch batch_size": "the file takes one image at a time, or any number with --dynamic",
    },
    "val": {"task": "use --split, such as --split test"},
}


def renamed(key: str, command: str) -> str | None:
    return _look_up(_RENAMED, key, command)


def switch(key: str, command: str) -> str | None:
    return _look_up(_SWITCHES, key, command)


def note(key: str, command: str) -> str | None:
    return _look_up(_NOTES_BY_COMMAND.get(command, {}), key, command) or _look_up(_NOTES, key, command)


def advice_on(key: str, command: str) -> str | None:
    """What to type for a flag that the command lacks."""
    ours = renamed(key, command) or switch(key, command)
    return f"use {ours}" if ours else note(key, command)


def is_listed(key: str) -> bool:
    tables = _RENAMED, _SWITCHES, _NOTES, *_NOTES_BY_COMMAND.values()
    return any(key in names.split() for table in tables for names in table)


def _look_up(table: dict[str, str], key: str, command: str) -> str | None:
    settings = COMMANDS[command].settings.model_fields
    for names, text in table.items():
        without_other_commands = re.sub(r"`.*?`", "", text)
        flags = re.findall(r"--[\w-]+", without_other_commands)
        if key in names.split() and all(setting_of(flag) in settings for flag in flags):
            return text
    return None
