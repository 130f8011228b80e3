"""A report as Markdown."""

import html
import re

from detector.ablation import wording
from detector.ablation.results import Report
from detector.ablation.tables import tables


def to_markdown(report: Report) -> str:
    bullets = [f"- {_plain(line)}" for line in (*wording.findings(report), *wording.changes(report))]
    parts = [f"# Study: {_plain(report.study)}", _plain(wording.subject(report)), "\n".join(bullets)]
    for table in tables(report):
        alignments = ["---"] * table.text_columns + ["---:"] * (len(table.headers) - table.text_columns)
        lines = [f"| {' | '.join(map(_plain, row))} |" for row in (table.headers, alignments, *table.rows)]
        parts += [f"## {_plain(table.title)}", "\n".join(lines)]
    parts += ["## Method", *map(_plain, wording.method(report))]
    return "\n\n".join(parts) + "\n"


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", html.escape(one_line, quote=False))
