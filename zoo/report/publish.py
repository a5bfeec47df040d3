"""Everything that a report puts out."""

from pathlib import Path

from zoo.progress import note
from zoo.report.contents import Contents
from zoo.report.page import write_page
from zoo.report.results import Results, write_csv
from zoo.report.summary import print_summary
from zoo.report.tuning import tuning_table
from zoo.terminal import printable


def publish(results: Results, out: Path, *, summary: bool = True) -> list[Path]:
    """Write the results, tables, figures and page, and print the summary. Returns the files."""
    written = [out / "results.csv"]
    results.write_csv(out / "results.csv")
    contents = Contents(results)
    if contents.tuned:
        written.append(out / "tuning.csv")
        write_csv(tuning_table(contents.tuned), out / "tuning.csv")
    if summary:
        print_summary(contents)
    for warning in contents.warnings:
        note(f"Warning: {warning}")
    written += write_page(contents, out)
    if summary:
        print(printable(f"Results: {out / 'results.csv'}\nReport:  {out / 'report.html'}"))
    return written
