"""A report as a LaTeX document, whose tables can be copied into a paper."""

import unicodedata

from detector.ablation import wording
from detector.ablation.results import Report
from detector.ablation.tables import Table, tables

_SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "`": r"\`{}",
    "[": "{[}",
    "*": "{*}",
}
_PREAMBLE = r"""\documentclass{article}
\usepackage[utf8]{inputenc}
\usepackage{graphicx}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline \let\midrule\hline \let\bottomrule\hline}
\begin{document}
"""
_ROWS = 35  # of a table that fits a page


def escaped(text: str) -> str:
    one_line = " ".join(text.split())
    return "".join(map(_escaped_character, one_line)).replace("--", "-{}-")


def _escaped_character(character: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack, so those become their code points."""
    if character in _SPECIAL:
        return _SPECIAL[character]
    accented = "À" <= character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
    return character if " " <= character <= "~" or accented else f"(U+{ord(character):04X})"


def to_latex(report: Report) -> str:
    parts = [rf"\section*{{Study: {escaped(report.study)}}}", escaped(wording.subject(report))]
    for table in tables(report):
        parts += [_table(table, first_row) for first_row in range(0, len(table.rows), _ROWS)]
    parts += map(escaped, [*wording.findings(report), *wording.changes(report), *wording.method(report)])
    return _PREAMBLE + "\n\n".join(parts) + "\n\\end{document}\n"


def _table(table: Table, first_row: int) -> str:
    alignments = "l" * table.text_columns + "r" * (len(table.headers) - table.text_columns)
    lines = [
        r"\begin{table}[!htbp]",
        r"\centering",
        rf"\caption{{{escaped(table.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _row(table.headers),
        r"\midrule",
        *map(_row, table.rows[first_row : first_row + _ROWS]),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    if len(table.rows) > _ROWS:
        lines.append(r"\clearpage")
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return " & ".join(map(escaped, cells)) + r" \\"
