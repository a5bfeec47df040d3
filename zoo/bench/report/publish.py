"""Everything that a report puts out."""

import shlex
from pathlib import Path

from zoo.bench.report.contents import Contents
from zoo.bench.report.page import write_page
from zoo.bench.report.results import Results, write_csv
from zoo.bench.report.scores import Metric
from zoo.bench.report.summary import print_summary
from zoo.bench.report.tuning import tuning_table
from zoo.bench.store import RunFolder
from zoo.core.progress import note
from zoo.core.terminal import printable


def publish(
    results: Results, folder: RunFolder, *, summary: bool = True, metric: Metric | None = None
) -> list[Path]:
    """Write the results, tables, figures and page, and print the summary. Returns the files."""
    out, contents = folder.path, Contents(results, metric)
    with folder.output.drafting() as draft:  # First, so that a failure in drawing loses nothing.
        results.write_csv(draft / "results.csv")
        if contents.tuned:
            write_csv(tuning_table(contents.tuned), draft / "tuning.csv")
        written = [out / file.name for file in sorted(draft.iterdir())]
    if summary:
        print_summary(contents)
    for warning in contents.warnings:
        note(f"Warning: {warning}")
    with folder.output.drafting() as draft:
        written += [out / file.relative_to(draft) for file in write_page(contents, draft)]
    _remove_stale_figures(folder, written)
    if summary:
        print(printable(f"Results: {out / 'results.csv'}\nReport:  {out / 'report.html'}"))
        print(printable(f"Next:    {shlex.join(contents.next_step.command)}"))
    return written


def _remove_stale_figures(folder: RunFolder, written: list[Path]) -> None:
    """An earlier report's would pass for this one's. Any that a person has edited stays."""
    for file in set(folder.path.glob("figures/*")) - set(written):
        if file.is_file() and folder.output.receipts.cover(file):
            file.unlink()
