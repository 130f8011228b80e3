"""A report as a LaTeX document, whose tables can be copied into a paper."""

import unicodedata

from detector.ablation import wording
from detector.ablation.results import Report

_SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "`": r"\`{}", "[": "{[}", "*": "{*}",
}  # fmt: skip
_PREAMBLE = r"""\documentclass{article}
\usepackage[utf8]{inputenc}
\usepackage{graphicx}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{\let\toprule\hline \let\midrule\hline \let\bottomrule\hline}
\begin{document}
"""
_ROWS = 35  # of a table that fits a page


def escaped(text: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack, so those become their code points."""

    def one(character: str) -> str:
        accented = "À" <= character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
        known = " " <= character <= "~" or accented
        return _SPECIAL.get(character) or (character if known else f"(U+{ord(character):04X})")

    return "".join(map(one, " ".join(text.split()))).replace("--", "-{}-")


def to_latex(report: Report) -> str:
    parts = [rf"\section*{{Study: {escaped(report.study)}}}", escaped(wording.subject(report))]
    for table in wording.tables(report):
        parts += [_table(table, first) for first in range(0, len(table.rows), _ROWS)]
    parts += map(escaped, [*wording.findings(report), *wording.changes(report), *wording.method(report)])
    return _PREAMBLE + "\n\n".join(parts) + "\n\\end{document}\n"


def _table(table: wording.Table, first: int) -> str:
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.headers, *table.rows[first:][:_ROWS]))
    lines = [
        r"\begin{table}[!htbp]", r"\centering", rf"\caption{{{escaped(table.title)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.headers) - 1)}}}",
        r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}",
    ]  # fmt: skip
    return "\n".join(lines) + ("\n\\clearpage" if len(table.rows) > _ROWS else "")
