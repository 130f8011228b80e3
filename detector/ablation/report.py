"""Write a study's report as JSON, CSV, Markdown and one self-contained HTML page."""

import base64
import csv
import html
import io
import json
import re
from dataclasses import asdict
from pathlib import Path

import jinja2

from detector.ablation import wording
from detector.ablation.plots import plot_intervals, plot_latency
from detector.ablation.results import Report
from detector.runtime.files import write


def write_report(report: Report) -> None:
    write(report.out / "report.json", json.dumps(asdict(report), indent=1, default=str) + "\n")
    write(report.out / "report.csv", _csv(report))
    write(report.out / "report.md", _markdown(report))
    plots = {"intervals": plot_intervals(report), "latency": plot_latency(report)}
    for name, content in plots.items():
        write(report.out / f"{name}.png", content)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    embedded = {name: base64.b64encode(content).decode() for name, content in plots.items()}
    write(report.out / "report.html", template.render(report=report, wording=wording, plots=embedded))


def _csv(report: Report) -> bytes:
    rows = []
    for variant in report.variants:
        row = {key: value for key, value in asdict(variant).items() if key not in ("ap", "interval", "runs")}
        # A spreadsheet would run a cell that starts with one of these as a formula.
        row["name"] = f"'{variant.name}" if re.match(r"\s*[=+\-@]|[\t\r]", variant.name) else variant.name
        row["low"], row["high"] = variant.interval or (None, None)
        rows.append(row | {f"ap_seed{seed}": ap for seed, ap in enumerate(variant.ap)})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads other scripts


def _markdown(report: Report) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(" ".join(text.split()), quote=False))

    table = [wording.HEADERS, ["---"] + ["---:"] * (len(wording.HEADERS) - 1), *wording.table_rows(report)]
    parts = [
        f"# Study: {plain(report.study)}",
        plain(wording.subject(report)),
        "\n".join(f"| {' | '.join(map(plain, row))} |" for row in table),
        "\n".join(f"- {plain(line)}" for line in wording.findings(report)),
        *map(plain, wording.method(report)),
    ]
    return "\n\n".join(parts) + "\n"
