"""Answer a command that is written for Ultralytics' `yolo` with the one that does the same here."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from detector.cli import other_flags
from detector.cli.commands import COMMANDS
from detector.config.schema import flag_of

_TASK = "detect"
_OTHER_TASKS = "segment", "classify", "pose", "obb"
_STRIDE = 32
_FLAGS_WITH_PAIRS = "--attention", "--slurm", "--rename", "--conf"
_SETTINGS_WITH_PATHS = "data", "source", "weights", "predictions", "unlabelled", "plugin"

# These have a flag of the same name here, whose value means something else.
_FALSE_FRIENDS = {
    "momentum": "the optimiser differs, and its momentum is automatic",
    "weight_decay": "the optimiser differs, and its weight decay is automatic",
    "cache": "decoded images are always cached, up to --cache GiB",
    "resume": "use --resume --out FOLDER, on a run that was started here",
}


def is_theirs(arguments: Sequence[str]) -> bool:
    """Whether the arguments open with a task, or have `key=value` where a command or a flag belongs."""
    if arguments and arguments[0] in (_TASK, *_OTHER_TASKS):
        return True
    return any(is_pair(argument) for argument in arguments[:2])


def is_pair(argument: str) -> bool:
    return re.match(r"[a-z][a-z0-9_-]*=", argument) is not None


def has_pair_among_paths(given: Mapping[str, object]) -> bool:
    """A flag that takes several paths also takes the `epochs=3` after them. A folder may really have such a name."""
    lists = [paths for key in _SETTINGS_WITH_PATHS if isinstance(paths := given.get(key), list)]
    later_paths = [path for paths in lists for path in paths[1:]]
    return any(is_pair(path) and not os.path.exists(PurePath(path).parts[0]) for path in later_paths)


def without_secrets(argument: str) -> str:
    """A stream's URL may hold a password, and errors end up in logs."""
    return "URL" if "://" in argument else argument


def equivalent(arguments: Sequence[str]) -> str:
    """A message with our whole command."""
    words, listed_pairs, flags = _sorted_out(arguments)
    pairs = dict(listed_pairs)
    for key, value in listed_pairs:
        if pairs[key] != value:
            return f"{key}= is given more than once, with different values. Keep one."
    task = pairs.pop("task", words[0] if words and words[0] in _OTHER_TASKS else _TASK)
    if task != _TASK:
        return f"There is no task '{task}': detector does detection only."
    has_source = "source" in pairs or "--source" in flags  # YOLOv5's `detect` is our `predict`
    usual_mode = "predict" if has_source else "train"
    mode = pairs.pop("mode", next((word for word in words if word != _TASK), usual_mode))
    if mode not in COMMANDS:
        return f"There is no command '{mode}'. Choose from: {', '.join(COMMANDS)}."

    ours = ["detector", mode, *flags]
    left_out = []
    if mode != "export" and ("project" in pairs or "name" in pairs):  # the --out of an export is a file
        pairs["out"] = str(PurePath(pairs.pop("project", "runs"), pairs.pop("name", mode)))
    for key, value in pairs.items():
        translated = _translated(key, value, mode)
        if isinstance(translated, str):
            left_out.append(f"{key} ({translated})")
        else:
            ours += translated
    reasons = f" It leaves out {'; '.join(left_out)}." if left_out else ""
    return f"Settings are flags here. The same command is `{shlex.join(map(without_secrets, ours))}`.{reasons}"


def _sorted_out(arguments: Sequence[str]) -> tuple[list[str], list[tuple[str, str]], list[str]]:
    """The bare words before any flag, the `key=value` pairs, and our own flags with their values."""
    words: list[str] = []
    pairs: list[tuple[str, str]] = []
    flags: list[str] = []
    takes_pairs = False
    previous = ""
    for argument in _with_lists_joined(arguments):
        is_value_of_flag = previous.startswith("--") and previous != "--json" and "=" not in previous
        if argument.startswith("--"):
            takes_pairs = argument in _FLAGS_WITH_PAIRS
            flags.append(argument)
        elif is_pair(argument) and not takes_pairs and not is_value_of_flag:
            key, _, value = argument.partition("=")
            pairs.append((key.replace("-", "_"), value))
        else:
            (flags if flags else words).append(argument)
        previous = argument
    return words, pairs, flags


def _with_lists_joined(arguments: Sequence[str]) -> list[str]:
    """The shell splits `imgsz=[720, 1280]` at the space."""
    joined: list[str] = []
    for argument in arguments:
        if joined and is_pair(joined[-1]) and joined[-1].endswith(","):
            joined[-1] += argument
        else:
            joined.append(argument)
    return joined


def _translated(key: str, value: str, mode: str) -> list[str] | str:
    """Our arguments for one of their settings, or the reason why there are none."""
    settings = COMMANDS[mode].settings.model_fields
    is_off = value.lower() in ("false", "none")
    is_on = value.lower() == "true"
    items = [item.strip(" '\"") for item in value.strip("[]()").split(",")]
    match key:
        case "model" if "weights" in settings:
            return ["--model" if value.endswith((".yaml", ".yml")) and "model" in settings else "--weights", value]
        case "pretrained" if mode == "train":
            return [] if is_on else ["--weights", "none" if is_off else value]
        case "val" if mode == "train":
            return ["--val-every", "0"] if is_off else []
        case "scale" if mode == "train" and not value.isalpha():
            return ["--zoom", value]
        case "format" if mode == "export":
            return [] if value == "onnx" else "the only format is ONNX, which TensorRT and OpenVINO read"
        case "quantize" if mode == "export" and value in ("8", "16", "32"):
            return ["--precision", "int8" if value == "8" else f"fp{value}"]
        case "imgsz" if all(item.isdecimal() for item in items):
            return ["--imgsz", *_sides(items, mode)]
        case "batch" if not value.isdecimal():
            return "the batch size is automatic unless it is given"
        case "device" if len(items) > 1 and mode == "train":
            return f"for several GPUs, start it with `torchrun --nproc-per-node {len(items)} train.py`"
        case "freeze" if items[0].isdecimal():
            return "layers have names: use --freeze backbone, or the nodes that `detector info` lists"
        case "classes" if "classes" in settings:
            return "--classes takes names" if items[0].isdecimal() else ["--classes", *items]
    if key in _FALSE_FRIENDS and key in settings:
        return _FALSE_FRIENDS[key]
    if flag := flag_of(key) if key in settings else other_flags.renamed(key, mode):
        return [flag, value.lower() if is_on or is_off else value]
    if switch := other_flags.switch(key, mode):
        return [] if is_off else switch.split()
    return other_flags.note(key, mode) or f"`detector {mode}` has no such setting"


def _sides(written: list[str], mode: str) -> list[str]:
    """Ultralytics rounds each side up to the stride. It trains and validates at the longer one."""
    sides = [math.ceil(int(side) / _STRIDE) * _STRIDE for side in written]
    takes_both = mode in ("predict", "export", "info")
    return [str(side) for side in (sides if takes_both else [max(sides)])]
