"""Tables as text, and that text in Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple, Self

from zoo.core.csv_text import csv_line
from zoo.core.terminal import printable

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
    "↑": r"$\uparrow$",
    "→": r"$\rightarrow$",
}
NO_FIGURE = "\N{EN DASH}"
LATEX_WIDTH = 86
"""How many characters of \\footnotesize fill a line of the article class."""
GAP = 2
"""Between columns, in characters."""
INTERVAL_WIDTH = 3
LATEX_PREAMBLE = r"""% Needs \usepackage{booktabs}.
% To leave the intervals out, first say \newcommand{\zoointerval}[2]{}.
\providecommand{\zoointerval}[2]{$_{#1}^{#2}$}"""


class Entry(str):
    """A figure as text. Pages and LaTeX also show its 95% interval, and pages its seeds."""

    interval: Sequence[str]
    """Its two ends, or nothing."""
    seeds: Sequence[str]

    def __new__(cls, text: str, interval: Sequence[str] = (), seeds: Sequence[str] = ()) -> Self:
        entry = super().__new__(cls, text)
        entry.interval, entry.seeds = interval, seeds
        return entry


class Bold(Entry):
    """An entry that is set in bold."""


class Heading(str):
    """The label of a row that has no entries, and names the group of rows below it."""


class Sheet(NamedTuple):
    """A table as it is printed."""

    title: str
    rows: list[list[str]]
    """The first is the header, and each begins with its label."""
    notes: Sequence[str] = ()
    records: Sequence[Sequence[object]] = ()
    """A header and rows of bare values for CSV, where the entries hold more than a number."""

    def under(self, heading: str) -> "Sheet":
        """The table with a heading before its title."""
        return self._replace(title=f"{heading}: {self.title}")

    def has(self, detail: str) -> bool:
        """Whether any entry has an `interval`, or `seeds`."""
        return any(getattr(entry, detail, ()) for row in self.rows for entry in row)

    def widths(self) -> list[int]:
        """Each column's, in characters, if its header is broken between words."""
        return [
            max(map(len, [*header.split(), *entries]), default=0)
            for header, *entries in zip(*self.rows, strict=True)
        ]

    def narrowed(self, room: int) -> "Sheet":
        """If it is wider than this, with headers that may also be broken at their underscores."""
        if sum(width + GAP for width in self.widths()) - GAP <= room:
            return self
        header, *body = self.rows
        return self._replace(rows=[[name.replace("_", " ") for name in header], *body])

    def blocks(self, room: int, gap: int = GAP) -> Iterator["Sheet"]:
        """The table, cut between columns into pieces that take this many characters each.

        Every piece also has the labels, which are not counted, but of no row that it leaves empty.
        """
        pieces: list[list[int]] = []
        left = 0
        for place, width in list(enumerate(self.widths()))[1:]:
            if width + gap > left:
                pieces.append([0])
                left = room
            pieces[-1].append(place)
            left -= width + gap
        for piece in pieces:
            header, *body = ([row[place] for place in piece] for row in self.rows)
            kept = (row for row in body if any(row[1:]) or isinstance(row[0], Heading))
            yield self._replace(rows=[header, *kept])


def markdown(sheets: Iterable[Sheet]) -> str:
    """Each table under a heading, and above its notes."""

    def text(cell: str) -> str:
        escaped = re.sub(r"[\\`*\[\]<>|&~$!]|\b_|_\b", r"\\\g<0>", _one_line(cell))
        if isinstance(cell, Heading):
            return f"*{escaped}*"
        return f"**{escaped}**" if isinstance(cell, Bold) else escaped

    lines = []
    for title, rows, notes, _ in sheets:
        header, *body = (f"| {' | '.join(map(text, row))} |" for row in rows)
        lines += [f"### {text(title)}", "", header, "|---|" + "--:|" * (len(rows[0]) - 1), *body]
        lines += ["", text(sentence(notes)), ""] if notes else [""]
    return "\n".join(lines)


def latex(sheets: Iterable[Sheet]) -> str:
    """Each table as a float, or as several if it is wider than a page. They need booktabs."""
    lines = [LATEX_PREAMBLE]
    for sheet in (whole.narrowed(LATEX_WIDTH) for whole in sheets):
        notes, gap = list(sheet.notes), GAP
        if sheet.has("interval"):
            notes.insert(0, "the small figures are the ends of the 95% interval")
            gap += INTERVAL_WIDTH
        caption = f"{sheet.title}. {sentence(notes)}" if notes else sheet.title
        for block in sheet.blocks(LATEX_WIDTH - sheet.widths()[0], gap):
            lines += _latex_float(caption, block)
            caption = f"{sheet.title} (continued)"
    return "\n".join(lines)


def _latex_float(caption: str, sheet: Sheet) -> list[str]:
    def text(cell: str) -> str:
        escaped = _one_line(cell).translate(str.maketrans(LATEX))
        escaped = re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)  # A minus sign, not a hyphen.
        if isinstance(cell, Bold | Heading):
            escaped = f"\\text{'bf' if isinstance(cell, Bold) else 'it'}{{{escaped}}}"
        if isinstance(cell, Entry) and cell.interval:
            escaped += "\\zoointerval{{{}}}{{{}}}".format(*cell.interval)
        return escaped

    def stacked(header: str, width: int) -> str:
        words = "\\\\".join(map(text, header.split()))
        return f"\\shortstack[r]{{{words}}}" if len(header) > width else text(header)

    header, *body = sheet.rows
    return [
        r"\begin{table}[!htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        f"\\caption{{{text(caption)}}}",
        r"\smallskip",
        f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(map(stacked, header, sheet.widths())) + r" \\",
        r"\midrule",
        *(" & ".join(map(text, row)) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
        "",
    ]


def csv(sheet: Sheet) -> bytes:
    """The table for a spreadsheet, to which a signed figure is a number and a formula is text."""

    def value(entry: str) -> object:
        return Decimal(entry) if re.fullmatch(r"[+-][0-9]+(\.[0-9]+)?", entry) else entry

    header, *body = sheet.rows
    rows = sheet.records or [header, *([label, *map(value, rest)] for label, *rest in body)]
    return b"".join(map(csv_line, rows))


def sentence(notes: Sequence[str]) -> str:
    """A table's notes, run together."""
    text = "; ".join(notes)
    return f"{text[:1].upper()}{text[1:]}."


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
