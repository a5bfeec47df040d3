"""What a run's monitors reported."""

from collections.abc import Iterator
from dataclasses import dataclass

from zoo.bench.report.results import Results
from zoo.bench.report.settings import STREAM, group_rows, like_with_like, row_label, without
from zoo.bench.report.tables import stream_names
from zoo.core.contracts.monitor import Report
from zoo.pages.markup import Sheet


@dataclass(frozen=True)
class Observation:
    """One monitor's report on one cell."""

    monitor: str
    use: str
    """The monitor's name in the registry."""
    setting: str
    method: str
    is_reference: bool
    """Whether the method is the baseline or, for lack of one, the setting's first."""
    shift: str
    level: str | None
    report: Report


def observations(results: Results) -> Iterator[Observation]:
    """For each setting, shift and method, the reports on its first finished seed and repeat."""
    table = results.table[(results.table["head"] == "class") & (results.table["status"] == "ok")]
    watched = [place for place, run in enumerate(results.runs) if run.manifest["monitors"]]
    table = like_with_like(table[table["run"].isin(watched)])
    for title, rows in group_rows(table, without("shots", "setting")):
        names = stream_names(results, rows)
        reference = [*rows["method"][rows["method"] == rows["baseline"]], *rows["method"]][0]
        for (*stream, method), own in rows.groupby([*STREAM, "method"], sort=False):
            row = own.iloc[0]
            run = results.runs[row["run"]]
            for place, monitor in enumerate(run.manifest["monitors"]):
                yield Observation(
                    monitor=monitor["label"],
                    use=monitor["use"],
                    setting=title,
                    method=row_label(own),
                    is_reference=method == reference,
                    shift=names[tuple(stream)],
                    level=row["level"] if isinstance(row["level"], str) else None,
                    report=run.folder.report(row["key"], place),
                )


def monitor_sheet(observed: list[Observation]) -> Sheet:
    """What each monitor found on each stream. Methods with one explanation share a row."""
    has_settings = len({one.setting for one in observed}) > 1
    methods: dict[tuple[str, str, str], list[str]] = {}
    for one in observed:
        stream = f"{one.shift} ({one.setting})" if has_settings else one.shift
        methods.setdefault((one.monitor, stream, one.report.explanation), []).append(one.method)
    rows = [["monitor", "shift", "on the logits of", "finding"]]
    for (monitor, stream, explanation), names in methods.items():
        rows.append([monitor, stream, ", ".join(names), explanation])
    return Sheet("In the first seed and repeat", rows)
