"""Time the variants' ONNX files. This waits until all training is over, so that the machine is quiet."""

from pathlib import Path

from detector.ablation.jobs import stored_scores
from detector.ablation.plan import Planned
from detector.ablation.results import Failure
from detector.config.settings import ExportSettings
from detector.deploy.export import export
from detector.deploy.latency import measure_latency
from detector.errors import UserError
from detector.inference.onnx_engine import OnnxEngine


def measure_variants(planned: dict[str, Planned]) -> tuple[dict[str, float], list[Failure]]:
    """Variants that differ only in how they are trained share one file, and so one figure."""
    files, graphs, failures = dict[str, Path](), {}, []
    for name, own in planned.items():
        graph = repr([own.setup.record.architecture, own.setup.settings.imgsz, own.setup.settings.nms])
        if finished := next((job.folder.last for job in own.jobs if stored_scores(job)), None):
            try:
                files[graph] = files.get(graph) or _exported(finished)
                graphs[name] = graph
            except Exception as error:  # a user's layer may not export, and its accuracy is still worth having
                failures.append(Failure(name, None, str(error)))
    times = dict(zip(files, measure_latency(list(files.values()), None, rounds=50), strict=True))
    return {name: times[graph] for name, graph in graphs.items()}, failures


def _exported(weights: Path) -> Path:
    """A damaged export is made again."""
    file = weights.with_suffix(".onnx")
    try:
        if file.exists() and OnnxEngine(file, "cpu").fixed:
            return file
    except UserError:
        pass
    return export(ExportSettings(weights=weights)).file
