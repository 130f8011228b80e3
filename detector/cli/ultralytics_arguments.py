"""Answer a command that is written for Ultralytics' `yolo` with the one that does the same here."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from detector.config.schema import flag_of, setting_of

_TASK = "detect"
_OTHER_TASKS = "segment", "classify", "pose", "obb"

# Their setting, and ours that takes the same value. Settings that have the same name and meaning are not listed.
_RENAMED = {
    "box": "box_gain",
    "cls": "class_gain",
    "dfl": "dfl_gain",
    "translate": "shift",
    "fliplr": "flip",
    "hsv_h": "hue",
    "hsv_s": "saturation",
    "hsv_v": "brightness",
    "agnostic_nms": "agnostic",
    "save": "draw",
}

# Their switch, and our arguments where it is on.
_SWITCHES = {
    "half": ["--precision", "fp16"],
    "int8": ["--precision", "int8"],
    "save_txt": ["--format", "yolo"],
    "save_json": ["--save-predictions", "predictions.json"],
    "visualize": ["--attention-maps"],
}

_FITTED = "the optimiser is Muon with Adam, and its settings are fitted to the run"
# Their setting, and why it has no counterpart that takes the same value.
_UNMATCHED = {
    "optimizer": _FITTED,
    "lr0": "the optimiser differs, so the rate does not carry over; ours is --lr",
    "lrf": "the rate falls to 0 over the last share of the run that --cooldown gives",
    "cos_lr": "the rate falls in a straight line over the last share of the run that --cooldown gives",
    "nbs": "use --accumulate, the number of batches an optimiser step",
    "warmup_epochs": "use --warmup, a share of the run",
    "close_mosaic": "use --mosaic-off, a share of the epochs",
    "degrees": "there is no free rotation; --rotate90 gives quarter turns",
    "shear": "there is no such augmentation",
    "perspective": "there is no such augmentation",
    "mixup": "there is no such augmentation",
    "cutmix": "there is no such augmentation",
    "copy_paste": "there is no such augmentation",
    "augment": "there is no test-time augmentation; --tile helps with small objects",
    "exist_ok": "a run is never overwritten; --resume continues one",
    "deterministic": "--seed fixes the first weights and every batch",
    "plots": "plots are always written",
    "simplify": "every ONNX file is simplified",
    "opset": "ONNX files have opset 18",
    "project": "use --out, the whole path of the folder",
    "name": "use --out, the whole path of the folder",
}
# These have a namesake here, whose value means something else.
_FALSE_FRIENDS = {
    "momentum": _FITTED,
    "weight_decay": _FITTED,
    "cache": "decoded images are always cached, up to --cache GiB",
    "resume": "use --resume --out FOLDER, on a run that was started here",
}


def is_theirs(arguments: Sequence[str]) -> bool:
    """Whether the arguments open with a task, or have `key=value` where a command or a flag belongs."""
    if arguments and arguments[0] in (_TASK, *_OTHER_TASKS):
        return True
    return any(_is_pair(argument) for argument in arguments[:2])


def advice_on_flag(key: str, settings: Collection[str]) -> str | None:
    """What to write for a flag that is named after one of their settings. `settings` are those of our command."""
    if _RENAMED.get(key) in settings:
        return f"here it is {flag_of(_RENAMED[key])}"
    if key in _SWITCHES and setting_of(_SWITCHES[key][0]) in settings:
        return f"here it is {' '.join(_SWITCHES[key])}"
    return _UNMATCHED.get(key)


def equivalent(arguments: Sequence[str], commands: Mapping[str, Collection[str]]) -> str:
    """A message with our whole command. `commands` has each one's settings."""
    words, pairs, flags = _sorted_out(arguments)
    task = pairs.pop("task", words[0] if words and words[0] in _OTHER_TASKS else _TASK)
    if task != _TASK:
        return f"There is no task '{task}': detector does detection only."
    mode = pairs.pop("mode", next((word for word in words if word != _TASK), "train"))
    if mode not in commands:
        return f"There is no command '{mode}'. Choose from: {', '.join(commands)}."

    ours = ["detector", mode, *flags]
    left_out = []
    if "project" in pairs or "name" in pairs:
        pairs["out"] = str(PurePath(pairs.pop("project", "runs"), pairs.pop("name", mode)))
    for key, value in pairs.items():
        translated = _translated(key, value, mode, commands[mode])
        if isinstance(translated, str):
            left_out.append(f"{key} ({translated})")
        else:
            ours += translated
    reasons = f" It leaves out {'; '.join(left_out)}." if left_out else ""
    return f"Settings are flags here. The same command is `{shlex.join(map(_without_secrets, ours))}`.{reasons}"


def _sorted_out(arguments: Sequence[str]) -> tuple[list[str], dict[str, str], list[str]]:
    """The bare words before any flag, the `key=value` pairs, and our own flags with their values."""
    words: list[str] = []
    pairs: dict[str, str] = {}
    flags: list[str] = []
    takes_pairs = False  # as --attention and --slurm do
    for argument in arguments:
        if argument.startswith("--"):
            takes_pairs = argument in ("--attention", "--slurm")
            flags.append(argument)
        elif _is_pair(argument) and not takes_pairs and (not flags or not flags[-1].startswith("--")):
            key, _, value = argument.partition("=")
            pairs[key.replace("-", "_")] = value
        else:
            (flags if flags else words).append(argument)
    return words, pairs, flags


def _translated(key: str, value: str, mode: str, settings: Collection[str]) -> list[str] | str:
    """Our arguments for one of their settings, or the reason why there are none."""
    is_off = value.lower() in ("false", "none")
    is_on = value.lower() == "true"
    items = [item.strip(" '\"") for item in value.strip("[]()").split(",")]
    match key:
        case "model":
            return ["--model" if value.endswith((".yaml", ".yml")) and "model" in settings else "--weights", value]
        case "pretrained":
            return [] if is_on else ["--weights", "none" if is_off else value]
        case "val" if mode == "train":
            return ["--val-every", "0"] if is_off else []
        case "scale" if mode == "train" and not value.isalpha():
            return ["--zoom", value]
        case "format" if mode == "export":
            return [] if value == "onnx" else "the only format is ONNX, which TensorRT and OpenVINO read"
        case "imgsz":
            return ["--imgsz", *(items[:1] if mode == "train" else items)]
        case "batch" if not value.isdecimal():
            return "the batch is fitted unless it is given"
        case "device" if len(items) > 1 and mode == "train":
            return f"for several GPUs, start it with `torchrun --nproc-per-node {len(items)} train.py`"
        case "freeze" if items[0].isdecimal():
            return "layers have names: use --freeze backbone, or the nodes that `detector info` lists"
        case "classes":
            return "--classes takes names, in predict" if items[0].isdecimal() else ["--classes", *items]
    if key in _FALSE_FRIENDS:
        return _FALSE_FRIENDS[key]
    if key in _SWITCHES and setting_of(_SWITCHES[key][0]) in settings:
        return [] if is_off else _SWITCHES[key]
    if (ours := _RENAMED.get(key, key)) in settings:
        return [flag_of(ours), value.lower() if is_on or is_off else value]
    return _UNMATCHED.get(key, f"`detector {mode}` has no such setting")


def _is_pair(argument: str) -> bool:
    return re.match(r"[a-z][a-z0-9_-]*=", argument) is not None


def _without_secrets(argument: str) -> str:
    """A stream's URL may hold a password, and errors end up in logs."""
    return "URL" if "://" in argument else argument
