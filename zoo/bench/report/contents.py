"""A report's tables and findings, computed once for the terminal, the files and the page."""

from zoo.bench.report.estimates import estimate_sheets
from zoo.bench.report.gains import comparisons
from zoo.bench.report.monitors import observations
from zoo.bench.report.results import Results
from zoo.bench.report.tables import by_domain, by_holdout, by_shift
from zoo.bench.report.tuning import tuned_methods
from zoo.pages.markup import Sheet


class Contents:
    """All that a report says of some results, but for its figures."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.comparisons = list(comparisons(results))
        self.by_holdout = [table.sheet() for table in by_holdout(results)]
        self.by_head = {
            head: [table.sheet() for table in (*by_domain(results, head), *by_shift(results, head))]
            for head in results.table["head"].unique()
        }
        self.tuned = tuned_methods(results)
        self.warnings = [warning for method in self.tuned for warning in method.warnings()]
        self.observations = list(observations(results))
        self.estimates = estimate_sheets(results)

    def sections(self) -> dict[str, list[Sheet]]:
        """The tables of accuracy, under their headings."""
        after_fit = by_shift(self.results, "class", "source_accuracy")
        return {
            "Accuracy by holdout and head (%)": self.by_holdout,
            **{f"{head.capitalize()} accuracy (%)": own for head, own in self.by_head.items()},
            "Class accuracy on clean source classes after each fit (%)": [
                table.sheet() for table in after_fit
            ],
            "Errors of estimated accuracy (points)": self.estimates,
            "Validation accuracy in tuning (%)": [method.sheet() for method in self.tuned],
        }
