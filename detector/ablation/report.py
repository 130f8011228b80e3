"""Make a study's report, and write it as JSON, CSV, Markdown, LaTeX and one self-contained HTML page."""

import csv
import html
import io
import json
import re
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from detector.ablation import plots, wording
from detector.ablation.analysis import Analysis
from detector.ablation.changes import Changes, find_changes
from detector.ablation.data import StudyData
from detector.ablation.heat_maps import HeatMap, heat_maps
from detector.ablation.latency import measure_variants
from detector.ablation.latex import to_latex
from detector.ablation.outputs import figure_files, keep_results, write_results
from detector.ablation.plan import Planned, stem_of
from detector.ablation.results import Effect, Failure, Report, VariantResult
from detector.ablation.study import Study
from detector.config.settings import AblateSettings
from detector.evaluation.resampling import count_groups
from detector.runtime.outputs import OutputFolder, OutputKind
from detector.stored.migrations.studies import REPORT
from detector.stored.studies import StudyFolder
from detector.viz.pages import fill_page

_SHOWN_SETTINGS = "epochs", "imgsz", "batch", "scale", "device", "weights", "teacher"
_SOMETIMES_WRITTEN = "effects*.csv", "heat-map-*.jpg", "network-*.png", "network-*.pdf"


def report_study(
    study: Study, settings: AblateSettings, data: StudyData, planned: dict[str, Planned], failures: list[Failure]
) -> Report:
    folder = StudyFolder(Path(settings.out).expanduser())
    baseline = next(iter(planned))
    changes = {}
    for name, variant in planned.items():
        set_by_study = study.variants[baseline].settings | study.variants[name].settings
        changes[name] = find_changes(planned[baseline].setup, variant.setup, set_by_study)
    splits = [data.scored(fold)[0] for fold in range(len(data.folds))]
    analysis = Analysis(planned, study.factors, groups=sum(map(count_groups, splits)))
    latencies, unexported = measure_variants(planned)
    variants = [analysis.variant(name, latencies.get(name), changes[name], folder.path) for name in planned]
    effects, interactions = analysis.effects(list(changes.values()))
    report = Report(
        format=REPORT.version,
        study=settings.study_name,
        data=str(settings.data),
        out=folder.path,
        seeds=settings.seeds,
        validation_images=sum(map(len, splits)),
        settings={key: planned[baseline].setup.record.settings[key] for key in _SHOWN_SETTINGS},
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
        earlier_runs=_other_runs(folder, variants),
    )
    return _write(report, _figures(report, planned, changes), heat_maps(planned, data, changes))


def _other_runs(folder: StudyFolder, variants: list[VariantResult]) -> dict[str, list[float]]:
    """The AP of the runs that other settings, data or code made, by the folder of their variant."""
    own = {(folder.path / run).parent for variant in variants for run in variant.runs}
    scores = defaultdict(list)
    for run, result in folder.results().items():
        if run.parent not in own:
            scores[run.parent.relative_to(folder.path).as_posix()].append(result["ap"])
    return dict(scores)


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
    page = fill_page(template, report=report, wording=wording, files=files, maps=maps, network_stem=_network_stem)
    files |= {"report.html": page, "report.md": _markdown(report), "report.tex": to_latex(report)}
    files["report.csv"] = _csv([_variant_row(variant) for variant in report.variants])
    if report.effects:
        files["effects.csv"] = _csv([_effect_row(effect, report) for effect in report.effects])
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
    """A study that only gains seeds or variants still has all of these, so its new report loses nothing."""
    rows = report["variants"]
    return {(row["runs"][0], seed, ap) for row in rows for seed, ap in enumerate(row["ap"]) if ap is not None}


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these as a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text


def _columns(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _ends(prefix: str, interval: tuple[float, float] | None) -> dict[str, Any]:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def _other_intervals(row: Effect | VariantResult) -> dict[str, Any]:
    columns = _ends("with_images_", row.interval_with_images)
    columns["ap50_delta"] = row.ap50_difference.delta
    return columns | _ends("ap50_", row.ap50_difference.interval)


def _effect_row(effect: Effect, report: Report) -> dict[str, Any]:
    row = {"name": _cell(effect.name), "delta": effect.delta, "verdict": effect.verdict}
    return row | _ends("", effect.interval) | _other_intervals(effect) | {"leak_share": report.leak_share}


def _variant_row(variant: VariantResult) -> dict[str, Any]:
    row: dict[str, Any] = {"name": _cell(variant.name)}
    row |= _columns(variant, "mean_ap", "ap_small", "ap_medium", "ap_large")
    row |= _columns(variant, "pairs", "delta", "verdict", "seeds_needed", "unpaired_half_width")
    row |= _columns(variant, "parameters", "gflops", "latency_ms")
    row |= _ends("", variant.interval)
    row |= {f"ap_seed{seed}": ap for seed, ap in enumerate(variant.ap)}
    row |= _other_intervals(variant)
    row |= _columns(variant, "deployed_parameters", "deployed_gflops", "leak_share", "latency_high_ms")
    for key in ("added", "removed", "changed", "refitted"):
        row[key] = _cell("; ".join(getattr(variant, key)))
    for name, spread in variant.metrics.items():
        row |= {f"{name}_mean": spread.mean, f"{name}_sd": spread.sd}
    for name, spread in variant.per_class.items():
        row |= {f"ap_mean {name}": spread.mean, f"ap_sd {name}": spread.sd}
    return row


def _csv(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads other scripts


def _markdown(report: Report) -> str:
    bullets = [f"- {_plain(line)}" for line in (*wording.findings(report), *wording.changes(report))]
    parts = [f"# Study: {_plain(report.study)}", _plain(wording.subject(report)), "\n".join(bullets)]
    for table in wording.tables(report):
        alignments = ["---"] + ["---:"] * (len(table.headers) - 1)
        lines = [f"| {' | '.join(map(_plain, row))} |" for row in (table.headers, alignments, *table.rows)]
        parts += [f"## {_plain(table.title)}", "\n".join(lines)]
    parts += ["## Method", *map(_plain, wording.method(report))]
    return "\n\n".join(parts) + "\n"


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(one_line, quote=False))
