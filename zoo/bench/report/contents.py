"""A report's tables and findings, computed once for the terminal, the files and the page."""

from zoo.bench.report import findings
from zoo.bench.report.estimates import estimate_sheets
from zoo.bench.report.gains import comparisons
from zoo.bench.report.monitors import observations
from zoo.bench.report.next_step import next_step
from zoo.bench.report.results import CELL, Results
from zoo.bench.report.scores import Metric
from zoo.bench.report.tables import by_domain, by_holdout, by_shift
from zoo.bench.report.tuning import tuned_methods
from zoo.pages.markup import Sheet


class Contents:
    """All that a report says of some results, but for its figures."""

    def __init__(self, results: Results, metric: Metric | None = None) -> None:
        """By default the metric is that of the first run's recipe."""
        self.results = results
        self.metric: Metric = metric or results.runs[0].manifest["metric"]
        self.cells = results.table.drop_duplicates([*CELL, "split"])
        self.is_smoke = bool(self.cells["smoke"].any())
        self.comparisons = list(comparisons(results))
        self.next_step = next_step(results, self.comparisons)
        self.by_holdout = [table.sheet(self.metric, "") for table in by_holdout(results)]
        self.tables = [
            (head, table)
            for head in results.table["head"].unique()
            for table in (*by_domain(results, head), *by_shift(results, head))
        ]
        self.by_head: dict[str, list[Sheet]] = {}
        for head, table in self.tables:
            self.by_head.setdefault(head, []).append(table.sheet(self.metric, head))
        self.tuned = tuned_methods(results)
        self.warnings = [warning for method in self.tuned for warning in method.warnings()]
        self.observations = list(observations(results))
        self.estimates = estimate_sheets(results)

    def finding(self) -> findings.Finding:
        """That of the whole report."""
        if self.is_smoke:
            return findings.SMOKE
        if len(self.comparisons) > 1:
            return findings.of_settings(self.comparisons)
        if self.comparisons:
            return findings.of_setting(self.comparisons[0])
        tables = [table for head, table in self.tables if head == "class"]
        return findings.without_comparison(tables, self.cells, self.metric)

    def setting_findings(self) -> list[tuple[str, findings.Finding]]:
        """Each setting's title and finding, if there are several."""
        if len(self.comparisons) < 2:
            return []
        return [(one.title, findings.of_setting(one)) for one in self.comparisons]

    def sections(self) -> dict[str, list[Sheet]]:
        """The tables of accuracy, under their headings."""
        after_fit, metric = by_shift(self.results, "class", "source_accuracy"), self.metric
        return {
            **{f"{head.capitalize()} {metric} (%)": own for head, own in self.by_head.items()},
            f"{metric.capitalize()} by holdout and head (%)": self.by_holdout,
            f"Class {metric} on clean source classes after each fit (%)": [
                table.sheet(metric) for table in after_fit
            ],
            "Errors of estimated accuracy (points)": self.estimates,
            "Validation accuracy in tuning (%)": [method.sheet() for method in self.tuned],
        }
