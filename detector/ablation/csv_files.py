"""A report as CSV files, with AP in fractions."""

import csv
import io
import re
from dataclasses import replace
from typing import Any

from detector.ablation.results import Effect, Report, VariantResult


def csv_files(report: Report) -> dict[str, bytes]:
    files = {"report.csv": _csv([_variant_row(variant) for variant in report.variants])}
    if report.effects:
        files["effects.csv"] = _csv([_effect_row(effect, report) for effect in report.effects])
    if report.datasets:
        files["datasets.csv"] = _csv(_rows_by_set(report))
    return files


def _rows_by_set(report: Report) -> list[dict[str, Any]]:
    """Each set's effects or variants, and then the pooled ones, whose `dataset` is empty."""
    rows = []
    for name, of_set in (*report.datasets.items(), ("", report)):
        for row in of_set.effects or of_set.variants:
            figures = _effect_row(row, of_set) if isinstance(row, Effect) else _variant_row(replace(row, per_class={}))
            rows.append({"dataset": _cell(name)} | figures)
    return rows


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
