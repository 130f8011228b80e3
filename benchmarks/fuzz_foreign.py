"""Fuzz the readers of Ultralytics' YAML and checkpoints. Run from the repository's root, with the `peer` extra:

    python -m benchmarks.fuzz_foreign yaml --minutes 10
    python -m benchmarks.fuzz_foreign pickle --minutes 10

Every input must be read, or be refused with one short line, within a few seconds and a few GiB. Minutes are the
process's own CPU time. A case depends on its number alone, so `--first N --cases 1` repeats one.
"""

import argparse
import collections
import copy
import functools
import io
import itertools
import logging
import pickletools
import random
import resource
import struct
import sys
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml

from detector.errors import UserError
from detector.model.architecture import Architecture
from detector.model.builder import build
from detector.model.spec import dump_model, read_model
from detector.model.ultralytics_rows import MODULES
from detector.weights.loading import open_weights
from tests.ultralytics_files import insert_row, small_yaml, their_model, their_yaml

MAX_SECONDS = 10
MAX_MESSAGE = 600
MAX_MEMORY = 6 * 2**30
NUMBERS = [-(2**31), -65, -2, -1, 0, 1, 2, 3, 4, 5, 7, 8, 31, 64, 65, 1024, 16384, 2**31 - 1]
TEXTS = [
    "",
    "\n",
    "a\nb",
    "None",
    "nc",
    "n",
    "x",
    "0",
    "é",
    "A" * 5000,
    "Detect",
    "Mine",
    "se",
    "cross",
    "sum",
    *MODULES,
]
ODD_VALUES = [None, True, False, 0.5, 1e-9, 1e300, float("nan"), float("inf"), 10**400, [], {}, [[]], [-1, 0], {"n": 1}]
KEYS = ["activation", "scale", "scales", "reg_max", "end2end", "channels", "depth_multiple", "width_multiple"]


def seed_yamls() -> list[dict[str, Any]]:
    every_module = small_yaml() | {"scales": {"n": [0.5, 0.5, 128], "l": [1, 1, 128]}, "end2end": True}
    for module, args in [("A2C2f", [128, True, 4]), ("C2PSA", [64]), ("C3k2", [64, True, 0.5, True]), ("CBAM", [32])]:
        insert_row(every_module, 4, [-1, 1, module, args])
    ghostly = small_yaml()
    for module in ("GhostConv", "C3Ghost", "C2", "DWConv"):
        insert_row(ghostly, 2, [-1, 1, module, [32]])
    return [small_yaml(), every_module, ghostly]


def any_value(generator: random.Random) -> Any:
    return copy.deepcopy(generator.choice(generator.choice([NUMBERS, NUMBERS, TEXTS, ODD_VALUES])))


def mutate_tree(tree: Any, generator: random.Random) -> None:
    """Replace, remove or repeat one value anywhere in nested lists and dicts."""
    places = []
    containers = [tree]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    if not places:
        return
    container, key = generator.choice(places)
    action = generator.random()
    if action < 0.1:
        del container[key]
    elif action < 0.3 and isinstance(container, list):
        container.insert(key + 1, generator.choice([copy.deepcopy(container[key]), any_value(generator)]))
    elif action < 0.35 and isinstance(tree, dict):
        tree[generator.choice(KEYS)] = any_value(generator)
    else:
        container[key] = any_value(generator)


def mutate_bytes(content: bytes, generator: random.Random) -> bytes:
    start = generator.randrange(len(content))
    other = generator.randrange(len(content))
    patch = generator.choice([b"", generator.randbytes(generator.randint(1, 4)), content[other : other + 12]])
    return content[:start] + patch + content[start + generator.choice([0, 1, len(patch), 12]) :]


class YamlCases:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "case.yaml"
        self.seeds = [*seed_yamls() * 5, their_yaml("yolo26n.yaml"), their_yaml("yolo12n.yaml")]

    def write(self, generator: random.Random) -> None:
        values = copy.deepcopy(generator.choice(self.seeds))
        for _ in range(generator.randint(0, 3)):
            mutate_tree(values, generator)
        content = yaml.safe_dump(values, default_flow_style=None).encode()
        self.path.write_bytes(mutate_bytes(content, generator) if generator.random() < 0.25 else content)

    def read(self) -> None:
        """What is accepted must also build, and be the same once it is converted."""
        model = read_model(self.path)
        architecture = Architecture(spec=model.spec, scale=model.scale or model.spec.usual_scale)
        with torch.device("meta"):
            build(architecture, 3)
        self.path.write_text(dump_model(model))
        assert read_model(self.path) == model


class PickleCases:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "case.pt"
        unknown_layers = insert_row(small_yaml(), 2, [-1, 1, "C3", [48]])
        unknown_layers["backbone"][4][2:] = "ADown", [64]
        self.models = [their_model(values).half() for values in [*seed_yamls(), unknown_layers]]
        self.files = [_saved({"model": model, "train_args": {"imgsz": 64}}) for model in self.models]

    def write(self, generator: random.Random) -> None:
        number = generator.randrange(len(self.models))
        level = generator.choice(["yaml", "layers", "layers", "opcodes", "opcodes", "pickle", "archive"])
        if level == "archive":
            content = mutate_bytes(self.files[number], generator)
        elif level in ("opcodes", "pickle"):
            mutate = mutate_bytes if level == "pickle" else _mutate_opcode
            content = self._mutate_pickle(self.files[number], generator, mutate)
        else:
            content = self._mutate_objects(copy.deepcopy(self.models[number]), level, generator)
        self.path.write_bytes(content)

    def _mutate_objects(self, model: Any, level: str, generator: random.Random) -> bytes:
        stored = {"model": model, "train_args": {"imgsz": 64}}
        if level == "yaml":
            mutate_tree(generator.choice([model.yaml] * 4 + [model.names, stored["train_args"]]), generator)
        else:
            self._mutate_layer(model, generator)
        return _saved(stored)

    def _mutate_layer(self, model: torch.nn.Module, generator: random.Random) -> None:
        layers = list(model.modules())
        state = vars(generator.choice([model, model.model[-1], *generator.sample(layers, 8)]))
        settings = [name for name in state if not name.startswith("_") or name in ("_modules", "_parameters")]
        choices = [(state, settings)] + [
            (state[key], list(state[key])) for key in ("_modules", "_parameters", "_buffers")
        ]
        members, names = generator.choice([choice for choice in choices if choice[1]])
        name = generator.choice(names)
        odd_tensors = [
            torch.zeros(()),
            torch.zeros(0),
            torch.zeros(1).expand(10**6, 10**6),
            torch.ones(16, dtype=torch.bool),
            torch.ones(16, dtype=torch.int64),
            torch.full((16,), torch.nan),
            torch.ones(16).to_sparse(),
            torch.ones(16, device="meta"),
        ]
        removed = members.pop(name) if generator.random() < 0.3 else None
        if removed is None:
            members[name] = generator.choice([any_value(generator), *generator.sample(layers + odd_tensors * 20, 2)])
        elif generator.random() < 0.5:
            members[generator.choice([*TEXTS, 7, "0", "weight", "cv2.0"])] = removed

    def _mutate_pickle(self, content: bytes, generator: random.Random, mutate: Callable[..., bytes]) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
            for name in source.namelist():
                member = source.read(name)
                target.writestr(name, mutate(member, generator) if name.endswith("/data.pkl") else member)
        return buffer.getvalue()

    def read(self) -> None:
        """What is accepted must also run."""
        model = open_weights(self.path).model()
        with torch.no_grad():
            model(torch.zeros(1, 3, model.stride, model.stride))


def _saved(stored: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(stored, buffer)
    return buffer.getvalue()


@functools.cache
def _spans(content: bytes) -> list[tuple[str, int, int]]:
    """Each opcode's name, start and end."""
    opcodes = pickletools.genops(content)
    return [(opcode.name, start, end) for (opcode, _, start), (_, _, end) in itertools.pairwise(opcodes)]


def _mutate_opcode(content: bytes, generator: random.Random) -> bytes:
    """Put another value in one value's place. The pickle stays well formed, so the change reaches the reader."""
    spans = _spans(content)
    kind = generator.choice(["BININT", "BINUNICODE", "GLOBAL", "BINGET", "NEWTRUE", "NEWFALSE", "BINFLOAT"])
    alike = [(start, end) for name, start, end in spans if kind in name] or [spans[1][1:]]
    start, end = generator.choice(alike)
    text = generator.choice(TEXTS).encode()
    patches = [
        content[slice(*generator.choice(alike))],
        b"J" + struct.pack("<i", generator.choice(NUMBERS)),
        b"X" + struct.pack("<I", len(text)) + text,
        generator.choice([b"N", b"]", b"}", b")"]),
    ]
    return content[:start] + generator.choice(patches) + content[end:]


def outcome_of(read: Callable[[], None]) -> tuple[str, str]:
    """`read`, `refused` or `fault`, and for a fault what it is."""
    start = time.process_time()
    outcome = "read"
    try:
        read()
    except UserError as error:
        if len(str(error).splitlines()) != 1 or len(str(error)) > MAX_MESSAGE:
            return "fault", f"a long message: {str(error)[:300]!r}"
        outcome = "refused"
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "detector" in frame.filename]
        place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "the check"
        return "fault", f"{type(error).__name__} at {place}: {str(error)[:150]!r}"
    seconds = time.process_time() - start
    return ("fault", f"{seconds:.0f} seconds") if seconds > MAX_SECONDS else (outcome, "")


def report(counts: collections.Counter[str], seconds: float) -> None:
    outcomes = f"{counts['read']:,} read, {counts['refused']:,} refused, {counts['fault']} faults"
    print(f"{counts.total():,} cases in {seconds / 60:.1f} minutes: {outcomes}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reader", choices=["yaml", "pickle"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    counts: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        cases = (YamlCases if arguments.reader == "yaml" else PickleCases)(Path(folder))
        start = time.process_time()
        for number in itertools.islice(itertools.count(arguments.first), arguments.cases):
            if time.process_time() - start > 60 * arguments.minutes:
                break
            cases.write(random.Random(number))
            outcome, fault = outcome_of(cases.read)
            counts[outcome] += 1
            if fault:
                print(f"case {number}: {fault}", flush=True)
            if counts.total() % 500 == 0:
                report(counts, time.process_time() - start)
    report(counts, time.process_time() - start)
    return int(counts["fault"] > 0)


if __name__ == "__main__":
    sys.exit(main())
