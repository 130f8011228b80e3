"""Time the variants' ONNX files. This waits until all training is over, so that the machine is quiet."""

from pathlib import Path

from detector.ablation.jobs import is_done
from detector.ablation.plan import Planned
from detector.ablation.results import Failure
from detector.config.export_settings import ExportSettings
from detector.deploy.export import export
from detector.deploy.latency import time_files
from detector.runtime.outputs import OutputFolder, OutputKind
from detector.runtime.timing import Timing
from detector.stored.runs import RunFolder

_TIMED = "timed.onnx"  # not the name that `export` gives, whose file may be of another size or form


def measure_variants(planned: dict[str, Planned]) -> tuple[dict[str, Timing], list[Failure]]:
    """Variants that differ only in how they are trained share one file, and so one figure."""
    files: dict[str, Path] = {}  # by graph
    graphs = {}  # by variant
    failures = []
    for name, variant in planned.items():
        finished = next(filter(is_done, variant.jobs), None)
        if finished is None:
            continue
        card = variant.setup.card
        graph = repr([variant.setup.record.architecture, card.imgsz, card.postprocess])
        try:
            if graph not in files:
                files[graph] = _exported(finished.folder)
            graphs[name] = graph
        except Exception as error:  # a user's layer may not export, and its accuracy is still worth having
            failures.append(Failure(variant=name, seed=None, message=str(error)))
    timings = dict(zip(files, time_files(list(files.values()), None, rounds=50), strict=True))
    return {name: timings[graph] for name, graph in graphs.items()}, failures


def _exported(run: RunFolder) -> Path:
    folder = OutputFolder(run.path, OutputKind.EXPORT)
    name = folder.free_name(_TIMED)
    if folder.holds(name):
        return run.path / name
    return export(ExportSettings(weights=run.last, out=run.path / name)).file
