"""`detector ablate`."""

import logging
from collections import Counter
from pathlib import Path

import torch
from filelock import FileLock

from detector.ablation import executors, slurm
from detector.ablation.analysis import Analysis
from detector.ablation.changes import Changes, find_changes
from detector.ablation.heat_maps import side_by_side
from detector.ablation.jobs import Job, Question, is_done, open_question, stored_scores
from detector.ablation.latency import measure_variants
from detector.ablation.plan import Planned, plan
from detector.ablation.plots import plot_learning
from detector.ablation.report import HeatMap, write_report
from detector.ablation.results import FORMAT, Failure, Report
from detector.ablation.study import Study, read_study
from detector.config.settings import AblateSettings
from detector.errors import UserError, check_format
from detector.evaluation.resampling import count_groups
from detector.model.summary import summarise
from detector.runtime.console import each_warning_once
from detector.runtime.files import read_json
from detector.runtime.hardware import choose_device
from detector.stored.runs import RunFolder

log = logging.getLogger(__name__)


@each_warning_once()
def ablate(settings: AblateSettings) -> Report:
    study, out = read_study(settings.study, settings.model), Path(settings.out).expanduser()
    if RunFolder(out).holds_run():
        raise UserError(f"{out} holds a training run. Give the study another --out.")
    if settings.executor == "slurm":
        slurm.require_slurm()
    elif settings.slurm:
        raise UserError("--slurm sets the options of Slurm jobs. Add --executor slurm.")
    devices = _devices(settings)
    seeds = settings.seeds if "seeds" in settings.model_fields_set else study.usual_seeds or settings.seeds
    # Runs are keyed by the kind of device, so that a study may resume on fewer GPUs, or on others.
    settings = settings.model_copy(update={"device": torch.device(devices[0]).type, "seeds": seeds})
    earlier_seeds = _earlier_seeds(out, seeds)
    question = open_question(settings)
    planned = plan(study, settings, question, out)

    in_turn = (job for block in zip(*(own.jobs for own in planned.values()), strict=True) for job in block)
    waiting = [job for job in in_turn if not is_done(job)]
    out.mkdir(parents=True, exist_ok=True)
    _announce(planned, waiting, devices if settings.executor == "local" else [])
    if settings.executor == "slurm":
        failures = slurm.run_on_slurm(waiting, settings, out)
    elif len(devices) > 1:
        failures = executors.run_side_by_side(waiting, devices, settings)
    else:
        failures = executors.run_here(waiting, devices[0], question)
    with FileLock(out / ".report.lock"):  # processes that share the study take turns
        return _report(study, settings, question, planned, failures, earlier_seeds)


def _devices(settings: AblateSettings) -> list[str]:
    text = str(settings.device)
    if settings.executor == "slurm":  # a login node need not have what the jobs will
        if text not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device {text}: Slurm chooses the GPUs. Use --device cuda or --device cpu.")
        return [choose_device(text).type if text == "auto" else text]
    if text in ("auto", "cuda") and torch.cuda.device_count() > 1:
        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices = [choose_device(name) for name in text.split(",")]
    if len({device.type for device in devices}) > 1:
        raise UserError(f"--device {text} mixes kinds of device, whose runs would not compare. Use one kind.")
    return [str(device) for device in devices]


def _earlier_seeds(out: Path, seeds: int) -> list[int]:
    """The smaller numbers of seeds at which this folder has shown intervals."""
    if not (path := out / "report.json").exists():
        return []
    earlier = read_json(path, "The report")
    check_format(earlier, FORMAT, path)
    looks = [*(earlier.get("earlier_seeds") or []), earlier.get("seeds")]
    return sorted({count for count in looks if isinstance(count, int) and 1 < count < seeds})


def _announce(planned: dict[str, Planned], waiting: list[Job], devices: list[str]) -> None:
    """`devices` are those of this machine, if it is to train."""
    counts, seconds = Counter(job.variant for job in waiting if not stored_scores(job)), 0.0
    for name in counts if devices else ():
        try:
            with torch.cuda.device(torch.device(devices[0]) if devices[0].startswith("cuda") else -1):
                seconds += counts[name] * executors.estimate_seconds(planned[name].setup, torch.device(devices[0]))
        except Exception as error:  # its runs will fail too, and be reported
            log.warning(f"{name} failed a trial step: {error}")
        planned[name].setup.model.cpu()
    jobs = [job for own in planned.values() for job in own.jobs]
    lanes = 1 if jobs[0].settings.device == "cpu" else min(len(devices), len(jobs) // len(planned))
    minutes = seconds / lanes / 60
    duration = f"about {minutes:.0f} minutes" if minutes >= 1.5 else "a minute or so"
    cost = duration if devices else f"as Slurm jobs on {jobs[0].settings.device}"
    log.info(f"{counts.total()} runs to train and {len(jobs) - counts.total()} reused: {cost}.")


def _report(
    study: Study,
    settings: AblateSettings,
    question: Question,
    planned: dict[str, Planned],
    failures: list[Failure],
    earlier_seeds: list[int],
) -> Report:
    out, first = Path(settings.out).expanduser(), next(iter(planned))
    baseline, splits = planned[first].setup, [question.scored(fold)[0] for fold in range(len(question.folds))]
    analysis = Analysis(planned, study.factors, sum(map(count_groups, splits)))
    latencies, unexported = measure_variants(planned)
    variants, changes = [], {}
    for row, (name, own) in enumerate(planned.items()):
        changes[name] = find_changes(baseline, own.setup, (study.variants[first], study.variants[name]))
        cost = summarise(own.setup.model, (own.setup.record.recipe.imgsz_schedule[-1],) * 2)
        variants.append(analysis.variant(row, cost, latencies.get(name), changes[name], out))
    keys = "epochs", "imgsz", "batch", "scale", "device", "weights", "teacher"
    report = Report(
        FORMAT, str(settings.study), str(settings.data), out, settings.seeds, sum(map(len, splits)),
        {key: baseline.record.settings[key] for key in keys}, variants, failures + unexported, *analysis.effects(),
        splits[0].name, len(splits), analysis.groups, earlier_seeds,
    )  # fmt: skip
    histories = {name: [job.folder.read_history() for job in own.jobs] for name, own in planned.items()}
    write_report(report, plot_learning(histories), _heat_maps(planned, question, changes))
    return report


def _heat_maps(planned: dict[str, Planned], question: Question, changes: dict[str, Changes]) -> list[HeatMap]:
    (baseline, *others), maps = planned, []
    for name in others:
        pairs = zip(planned[baseline].jobs, planned[name].jobs, strict=True)
        if pair := next((own for own in pairs if all(stored_scores(job) for job in own)), None):
            try:
                maps.append(HeatMap(name, *side_by_side(pair, question.scored(pair[0].fold)[0], changes[name].nodes)))
            except Exception as error:  # a user's layer may have no gradient, and its accuracy is still worth having
                log.warning(f"{name} gets no heat maps: {type(error).__name__}: {error}")
    return maps
