"""Make a study's report, and write it as JSON, CSV, Markdown, LaTeX and one self-contained HTML page."""

import hashlib
import json
import logging
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from detector.ablation import plots, wording
from detector.ablation.analysis import Analysis
from detector.ablation.changes import Changes, find_changes
from detector.ablation.csv_files import csv_files
from detector.ablation.data import StudyData
from detector.ablation.datasets import UNNAMED, PlannedSet, working_on
from detector.ablation.heat_maps import HeatMap, heat_maps
from detector.ablation.jobs import is_done
from detector.ablation.latency import measure_variants
from detector.ablation.latex import to_latex
from detector.ablation.markdown import to_markdown
from detector.ablation.outputs import figure_files, keep_results, write_results
from detector.ablation.plan import Planned, stem_of
from detector.ablation.pooling import Analysed, pool
from detector.ablation.reliance import measure_reliance
from detector.ablation.results import Failure, Report, VariantResult
from detector.ablation.study import Study
from detector.ablation.tables import tables
from detector.config.settings import PredictorSettings
from detector.errors import first_line
from detector.evaluation.reliance import Reliance
from detector.evaluation.resampling import count_groups
from detector.runtime.outputs import OutputFolder, OutputKind
from detector.stored.migrations.studies import REPORT
from detector.stored.run_record import RunRecord
from detector.stored.studies import StudyFolder
from detector.viz.pages import fill_page

log = logging.getLogger(__name__)

_SHOWN_SETTINGS = "epochs", "imgsz", "batch", "scale", "device", "weights", "teacher"
_SOMETIMES_WRITTEN = "*.csv", "*.jpg", "*.png", "*.pdf"


def report_study(
    study: Study, folder: StudyFolder, sets: dict[str, PlannedSet], failures: dict[str, list[Failure]]
) -> Report:
    if UNNAMED in sets:
        analysed = _analyse(study, folder, sets[UNNAMED], failures[UNNAMED], folder.path)
        report = replace(analysed.report, earlier_runs=_other_runs(folder, analysed.report.variants))
        return _write_set(report, sets[UNNAMED], analysed.changes)

    by_set = {}
    for name, planned in sets.items():
        with working_on(name, "Reporting on"):
            analysed = _analyse(study, folder, planned, failures[name], _set_folder(folder, name))
            by_set[name] = analysed._replace(report=_write_set(analysed.report, planned, analysed.changes))
    report = pool(by_set, folder.path)
    report = replace(report, earlier_runs=_other_runs(folder, report.variants))
    return _write(report, {"intervals": plots.plot_intervals(report)}, [])


def _set_folder(folder: StudyFolder, name: str) -> Path:
    """The hash tells apart names that differ only in capitals, or in characters that no folder's name may have."""
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()
    return folder.path / "datasets" / f"{stem_of(f'set {name}')}-{digest[:8]}"


def _analyse(
    study: Study, folder: StudyFolder, planned_set: PlannedSet, failures: list[Failure], out: Path
) -> Analysed:
    settings = planned_set.settings
    data = planned_set.data
    planned = planned_set.variants
    baseline = next(iter(planned))
    changes = {}
    for name, variant in planned.items():
        set_by_study = study.variants[baseline].settings | study.variants[name].settings
        changes[name] = find_changes(planned[baseline].setup, variant.setup, set_by_study)
    splits = [data.scored(fold)[0] for fold in range(len(data.folds))]
    analysis = Analysis(planned, study.factors, groups=sum(map(count_groups, splits)))
    latencies, unexported = measure_variants(planned)
    variants = []
    for name, variant in planned.items():
        result = analysis.variant(name, latencies.get(name), changes[name], out)
        variants.append(replace(result, reliance=_reliance(variant, data)))
    effects, interactions = analysis.effects(list(changes.values()))
    report = Report(
        format=REPORT.version,
        study=settings.study_name,
        data=str(settings.require_data()),
        out=out,
        seeds=settings.seeds,
        validation_images=sum(map(len, splits)),
        settings=_shown_settings(planned[baseline].setup.record),
        variants=variants,
        failures=failures + unexported,
        effects=effects,
        interactions=interactions,
        split=splits[0].name,
        folds=len(splits),
        validation_groups=analysis.groups,
        earlier_seeds=[seeds for seeds in folder.read_state().reported_seeds if 1 < seeds < settings.seeds],
        leak_share=max((row.leak_share for row in variants if row.leak_share is not None), default=None),
        training_images=len(data.folds[0].splits["train"]),
    )
    return Analysed(report=report, analysis=analysis, changes=changes)


def _reliance(variant: Planned, data: StudyData) -> list[Reliance]:
    job = next(filter(is_done, variant.jobs), None)
    if job is None:
        return []
    try:
        return measure_reliance(job.folder.last, PredictorSettings(device="cpu"), *data.scored(job.fold))
    except Exception as error:  # a user's layer may not run on the CPU, and its accuracy is still worth having
        log.warning(f"{job.variant}'s reliance on attention is not measured: {first_line(error)}")
        return []


def _shown_settings(record: RunRecord) -> dict[str, Any]:
    planned = {"epochs": record.recipe.epochs, "imgsz": record.recipe.imgsz_schedule[-1]}
    return {key: record.settings[key] for key in _SHOWN_SETTINGS} | planned


def _other_runs(folder: StudyFolder, variants: list[VariantResult]) -> dict[str, list[float]]:
    """The AP of the runs that other settings, data or code made, by the folder of their variant."""
    own = {(folder.path / run).parent for variant in variants for run in variant.runs}
    scores = defaultdict(list)
    for run, result in folder.results().items():
        if run.parent not in own:
            scores[run.parent.relative_to(folder.path).as_posix()].append(result["ap"])
    return dict(scores)


def _write_set(report: Report, planned: PlannedSet, changes: dict[str, Changes]) -> Report:
    figures = _figures(report, planned.variants, changes)
    return _write(report, figures, heat_maps(planned.variants, planned.data, changes))


def _figures(report: Report, planned: dict[str, Planned], changes: dict[str, Changes]) -> dict[str, Figure]:
    figures = {
        "intervals": plots.plot_intervals(report),
        "precision-recall": plots.plot_precision_recall(planned),
        "learning": plots.plot_learning(planned),
        "latency": plots.plot_latency(report),
    }
    for number, (name, variant) in enumerate(planned.items()):
        figures[_network_stem(number, name)] = plots.plot_network(name, variant.setup.model, changes[name])
    return figures


def _network_stem(number: int, variant: str) -> str:
    return f"network-{number}-{stem_of(variant)}"


def _write(report: Report, figures: dict[str, Figure], maps: list[HeatMap]) -> Report:
    files = figure_files(figures)
    template = Path(__file__).with_name("report.html")
    links = {name: of_set.page.relative_to(report.out).as_posix() for name, of_set in report.datasets.items()}
    page = fill_page(
        template,
        report=report,
        wording=wording,
        tables=tables(report),
        files=files,
        maps=maps,
        links=links,
        network_stem=_network_stem,
    )
    files |= {"report.html": page, "report.md": to_markdown(report), "report.tex": to_latex(report)}
    files |= csv_files(report)
    for number, heat_map in enumerate(maps, 1):
        files[f"heat-map-{number}-{stem_of(heat_map.variant)}.jpg"] = heat_map.jpeg

    folder = OutputFolder(report.out, OutputKind.STUDY)
    names = {usual: folder.free_name(usual) for usual in (*files, "report.json")}
    report = replace(report, renamed={usual: name for usual, name in names.items() if name != usual})
    content = asdict(report)
    files["report.json"] = json.dumps(content, indent=1, default=str) + "\n"
    if folder.holds(names["report.json"]):
        stored = StudyFolder(report.out).read_report(names["report.json"])
        if not _scores(stored) <= _scores(content):
            keep_results(folder)
    write_results(folder, files)
    for pattern in _SOMETIMES_WRITTEN:
        for stale in {file.name for file in report.out.glob(pattern)} - set(names.values()):
            folder.remove(stale)
    return report


def _scores(report: dict[str, Any]) -> set[tuple[str, int, float]]:
    """A study that only gains seeds, variants or data sets still has all of these, so its new report loses nothing."""
    sets = report.get("datasets") or {UNNAMED: report}
    rows = [row for of_set in sets.values() for row in of_set["variants"]]
    return {(row["runs"][0], seed, ap) for row in rows for seed, ap in enumerate(row["ap"]) if ap is not None}
