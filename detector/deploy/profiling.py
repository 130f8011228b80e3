"""The time that each module of a network takes in ONNX Runtime, inside the whole graph and after its fusions."""

import ast
import json
import logging
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from detector.deploy.latency import time_files
from detector.deploy.onnx_graph import Body, slimmed, translate
from detector.errors import first_line
from detector.inference.onnx_engine import INPUT, make_feed, open_session
from detector.model.detector import Detector

log = logging.getLogger(__name__)

WHOLE = ""  # the path of the network itself
_RUNS = 20
_FEWEST_RUNS = 4
_SECONDS = 0.7  # after which a slow network is run no more, with the profiler and without it


def latencies_if_exportable(model: Detector, size: tuple[int, int], threads: int | None) -> dict[str, float] | None:
    try:
        return profile_modules(model, size, threads)
    except Exception as error:  # a user's layer may not export, and the other figures are still worth having
        log.warning(f"This model cannot be exported, so it is not timed: {first_line(error)}")
        return None


def profile_modules(model: Detector, size: tuple[int, int], threads: int | None = None) -> dict[str, float]:
    """Milliseconds by module path, such as `nodes.p3`. A module's time includes its children's.

    The profiler slows a run down, so its times are scaled to add up to that of a run without it.
    """
    body = Body(model.deployed(nms=False))
    images = torch.zeros(1, 3, *size)
    states = [state.contiguous() for state in body(images, [])[2 * len(model.levels) :]]
    translated = translate(body, (images, states), None, [INPUT], [])
    paths = _module_paths(translated.model.graph)
    content = slimmed(translated).SerializeToString()

    microseconds = Counter[str]()
    modules = [WHOLE]
    for kernel, duration in _kernel_times(content, size, threads):
        # A fused kernel is named after a node or an output that it replaced. A change of layout has no such name, and
        # counts with the kernel before it.
        names = [word.removesuffix("_nchwc") for word in re.findall(r"\w+", kernel)]
        modules = next((paths[name] for name in names if name in paths), modules)
        microseconds.update(dict.fromkeys(modules, duration))
    (timing,) = time_files([content], size, _RUNS, threads, _SECONDS)
    return {path: timing.ms * spent / microseconds[WHOLE] for path, spent in microseconds.items()}


def _module_paths(graph: Any) -> dict[str, list[str]]:
    """The modules that each node lies in, by its name and by those of its outputs."""
    paths: dict[str, list[str]] = {}
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        inner = [scope.removeprefix("deployed.") for scope in scopes if scope.startswith("deployed.")]
        if inner:
            names = [node.name, *(output.name for output in node.outputs)]
            paths |= {name: [WHOLE, *inner] for name in names}
    return paths


def _kernel_times(content: bytes, size: tuple[int, int], threads: int | None) -> list[tuple[str, int]]:
    """Each kernel's name and fewest microseconds, in the order in which they run."""
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(content, threads=threads, profile=Path(folder, "profile"))
        feed = make_feed(session, np.zeros((1, *size, 3), np.uint8))
        started = time.perf_counter()
        for finished in range(1, _RUNS + 1):
            session.run(None, feed)
            if finished >= _FEWEST_RUNS and time.perf_counter() - started > _SECONDS:
                break
        events = json.loads(Path(session.end_profiling()).read_bytes())
    durations: dict[str, list[int]] = {}
    for event in events:
        if event["name"].endswith("_kernel_time"):
            durations.setdefault(event["name"].removesuffix("_kernel_time"), []).append(event["dur"])
    return [(kernel, min(times)) for kernel, times in durations.items()]
