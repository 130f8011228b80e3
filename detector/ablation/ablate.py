"""`detector ablate`."""

import logging
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import torch

from detector.ablation.executors import estimate_seconds, run_jobs, stored_scores
from detector.ablation.released import with_released_defaults
from detector.ablation.report import write_report
from detector.ablation.results import FORMAT, Failure, Report, VariantResult
from detector.ablation.statistics import Comparison, compare
from detector.ablation.study import Job, check_variant, plan, read_study
from detector.config.settings import AblateSettings, ExportSettings
from detector.data.dataset import open_for_training
from detector.deploy.export import export
from detector.deploy.latency import measure_latency
from detector.errors import UserError, check_format
from detector.inference.onnx_engine import OnnxEngine
from detector.model.summary import Summary, summarise
from detector.runtime.files import read_json, sole_writer
from detector.runtime.hardware import choose_device
from detector.training.folder import RunFolder

log = logging.getLogger(__name__)


def ablate(settings: AblateSettings) -> Report:
    variants, out = read_study(settings.study), Path(settings.out).expanduser()
    if RunFolder(out).holds_run():
        raise UserError(f"{out} holds a training run. Give the study another --out.")
    if (earlier := out / "report.json").exists():
        check_format(read_json(earlier, "The report"), FORMAT, earlier)
    settings = with_released_defaults(settings, out)
    devices = _devices(str(settings.device))
    # Runs are keyed by the kind of device, so that a study may resume on fewer GPUs, or on others.
    settings = settings.model_copy(update={"device": torch.device(devices[0]).type})
    dataset = open_for_training(settings.require_data())

    setups = {name: check_variant(name, variant, settings, dataset) for name, variant in variants.items()}
    first = next(iter(setups.values())).record
    size = first.settings["imgsz"], first.settings["imgsz"]
    jobs = {name: plan(name, setup, settings.seeds, out) for name, setup in setups.items()}
    costs = {name: summarise(setup.model, size) for name, setup in setups.items()}
    waiting = [own[seed] for seed in range(settings.seeds) for own in jobs.values() if not stored_scores(own[seed])]

    with sole_writer(out), torch.cuda.device(torch.device(devices[0]) if settings.device == "cuda" else -1):
        seconds = 0.0
        for name in dict.fromkeys(job.variant for job in waiting):
            try:
                each = estimate_seconds(setups.pop(name), torch.device(devices[0]))
                seconds += each * sum(job.variant == name for job in waiting)
            except Exception as error:  # its runs will fail too, and be reported
                log.warning(f"{name} failed a trial step: {error}")
        lanes = 1 if settings.device == "cpu" else min(len(devices), settings.seeds)
        reused = len(jobs) * settings.seeds - len(waiting)
        log.info(f"{len(waiting)} runs to train and {reused} reused: about {seconds / lanes / 60:.0f} minutes.")
        if len(devices) == 1:
            waiting = [Job(j.variant, j.seed, j.settings.model_copy(update={"device": devices[0]})) for j in waiting]
        failures = [Failure(*key, message) for key, message in run_jobs(waiting, devices, dataset).items()]
        latencies = _latencies(jobs, size, failures)
        results = _results(jobs, costs, latencies, out)
        shown = {key: first.settings[key] for key in ("epochs", "imgsz", "batch", "scale", "device", "weights")}
        images = len(dataset.splits["val"])
        report = Report(
            FORMAT, str(settings.study), str(settings.data), out, settings.seeds, images, shown, results, failures
        )
        write_report(report)
    return report


def _devices(text: str) -> list[str]:
    if text in ("auto", "cuda") and torch.cuda.device_count() > 1:
        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices = [choose_device(name) for name in text.split(",")]
    if len({device.type for device in devices}) > 1:
        raise UserError(f"--device {text} mixes kinds of device, whose runs would not compare. Use one kind.")
    return [str(device) for device in devices]


def _latencies(jobs: dict[str, list[Job]], size: tuple[int, int], failures: list[Failure]) -> dict[str, float]:
    """Timed once all training is over, so that the machine is quiet."""
    files = {}
    for name, own in jobs.items():
        if finished := next((job.folder.last for job in own if stored_scores(job)), None):
            try:
                file = finished.with_suffix(".onnx")
                files[name] = file if _opens(file) else export(ExportSettings(weights=finished)).file
            except Exception as error:  # a user's layer may not export, and its accuracy is still worth having
                failures.append(Failure(name, None, str(error)))
    return dict(zip(files, measure_latency(list(files.values()), size, rounds=50), strict=True))


def _opens(file: Path) -> bool:
    """A damaged export is made again."""
    try:
        return file.exists() and bool(OnnxEngine(file, "cpu"))
    except UserError:
        return False


def _results(
    jobs: dict[str, list[Job]], costs: dict[str, Summary], latencies: dict[str, float], out: Path
) -> list[VariantResult]:
    results: list[VariantResult] = []
    for name, own in jobs.items():
        scores = [stored_scores(job) for job in own]
        ap = [found["ap"] if found else None for found in scores]
        means = []
        for key in ("ap", "ap_small", "ap_medium", "ap_large"):
            values = [found[key] for found in scores if found and found[key] >= 0]
            means.append(fmean(values) if values else None)
        if results:
            comparison = compare(results[0].ap, ap, len(jobs) - 1)
        else:
            finished = len(ap) - ap.count(None)
            comparison = Comparison(finished, 0.0, (0.0, 0.0) if finished > 1 else None, "baseline")
        results.append(
            VariantResult(
                name, ap, means[0], means[1], means[2], means[3], **asdict(comparison),
                parameters=costs[name].parameters, gflops=costs[name].gflops, latency_ms=latencies.get(name),
                runs=[job.folder.path.relative_to(out).as_posix() for job in own],
            )
        )  # fmt: skip
    return results
