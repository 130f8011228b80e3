"""Write a study's report as JSON, CSV, Markdown, LaTeX and one self-contained HTML page."""

import base64
import csv
import html
import io
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from detector.ablation import wording
from detector.ablation.latex import to_latex
from detector.ablation.plan import stem_of
from detector.ablation.plots import plot_intervals, plot_latency
from detector.ablation.results import Effect, Report, VariantResult
from detector.runtime.files import write

_FIRST_COLUMNS = (
    "mean_ap", "ap_small", "ap_medium", "ap_large", "pairs", "delta", "verdict", "seeds_needed", "unpaired_half_width",
    "parameters", "gflops", "latency_ms",
)  # fmt: skip


class HeatMap(NamedTuple):
    variant: str
    node: str
    jpeg: bytes


def write_report(report: Report, learning_curves: bytes, maps: list[HeatMap]) -> None:
    out = report.out
    write(out / "report.json", json.dumps(asdict(report), indent=1, default=str) + "\n")
    write(out / "report.csv", _csv([*map(_variant_row, report.variants)]))
    write(out / "report.md", _markdown(report))
    write(out / "report.tex", to_latex(report))
    for stale in [*out.glob("effects.csv"), *out.glob("heat-map-*.jpg")]:
        stale.unlink()
    if report.effects:
        write(out / "effects.csv", _csv([_effect_row(row) | _ends(row) for row in report.effects]))
    plots = {"intervals": plot_intervals(report), "latency": plot_latency(report), "learning": learning_curves}
    for name, content in plots.items():
        write(out / f"{name}.png", content)
    for number, own in enumerate(maps, 1):
        write(out / f"heat-map-{number}-{stem_of(own.variant)}.jpg", own.jpeg)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    write(out / "report.html", template.render(report=report, wording=wording, plots=plots, maps=maps, embed=_embed))


def _embed(picture: bytes) -> str:
    return base64.b64encode(picture).decode()


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts with one of these as a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text


def _pair(prefix: str, interval: tuple[float, float] | None) -> dict[str, Any]:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _ends(row: Effect | VariantResult) -> dict[str, Any]:
    ap50 = {"ap50_delta": row.ap50_difference.delta} | _pair("ap50_", row.ap50_difference.interval)
    return _pair("with_images_", row.interval_with_images) | ap50


def _effect_row(row: Effect) -> dict[str, Any]:
    return {"name": _cell(row.name), "delta": row.delta, "verdict": row.verdict} | _pair("", row.interval)


def _variant_row(variant: VariantResult) -> dict[str, Any]:
    row = {"name": _cell(variant.name)} | {key: getattr(variant, key) for key in _FIRST_COLUMNS}
    row |= _pair("", variant.interval) | {f"ap_seed{seed}": ap for seed, ap in enumerate(variant.ap)} | _ends(variant)
    row |= {"deployed_parameters": variant.deployed_parameters, "deployed_gflops": variant.deployed_gflops}
    row |= {key: _cell("; ".join(getattr(variant, key))) for key in ("added", "removed", "changed")}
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
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(" ".join(text.split()), quote=False))

    parts = [f"# Study: {plain(report.study)}", plain(wording.subject(report))]
    parts.append("\n".join(f"- {plain(line)}" for line in (*wording.findings(report), *wording.changes(report))))
    for table in wording.tables(report):
        rows = [table.headers, ["---"] + ["---:"] * (len(table.headers) - 1), *table.rows]
        parts += [f"## {plain(table.title)}", "\n".join(f"| {' | '.join(map(plain, row))} |" for row in rows)]
    return "\n\n".join([*parts, "## Method", *map(plain, wording.method(report))]) + "\n"
