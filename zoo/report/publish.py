"""Everything that a report puts out."""

from pathlib import Path

from zoo.report.gains import comparisons
from zoo.report.page import write_page
from zoo.report.results import Results
from zoo.report.summary import print_summary
from zoo.terminal import printable


def publish(results: Results, out: Path, *, summary: bool = True) -> None:
    """Write the results, the tables, the figures and the page, and print the summary."""
    results.write_csv(out / "results.csv")
    compared = list(comparisons(results))
    if summary:
        print_summary(results, compared)
    write_page(results, compared, out)
    if summary:
        print(printable(f"Results: {out / 'results.csv'}\nReport:  {out / 'report.html'}"))
