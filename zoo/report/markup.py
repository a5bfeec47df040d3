"""The report's tables in Markdown and LaTeX."""

import re
from collections.abc import Iterable

from zoo.terminal import printable

Titled = Iterable[tuple[str, list[list[str]]]]
"""Tables by title. The first row of each is its header."""

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "↓": r"$\downarrow$",
}


def markdown(tables: Titled) -> str:
    """Each table under a heading."""

    def text(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$!]|\b_|_\b", r"\\\g<0>", _one_line(cell))

    parts = []
    for title, rows in tables:
        lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
        lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
        parts.append("\n".join([f"### {text(title)}", "", *lines, ""]))
    return "\n".join(parts)


def latex(tables: Titled) -> str:
    """Each table as a float. They need the booktabs package."""

    def text(cell: str) -> str:
        return _one_line(cell).translate(str.maketrans(LATEX))

    lines = ["% Needs \\usepackage{booktabs}."]
    for title, rows in tables:
        header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
        lines += [r"\begin{table}", r"\centering", f"\\caption{{{text(title)}}}"]
        lines += [f"\\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", header]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
