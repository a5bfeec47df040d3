"""Log a report to MLflow: one run with its files, and under it a run for each finished cell."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.bench.report.results import CELL, Results
from zoo.bench.report.settings import row_label
from zoo.core.errors import ZooError
from zoo.core.identity import digest
from zoo.core.progress import Task
from zoo.core.registry import DISTRIBUTION

PARAMETERS = [*CELL, "split", "smoke", "oracle", "offline", "labelled", "selection", "selected"]
COSTS = ["n", "seconds", "memory_mb"]


class MlflowLog:
    """The experiment named after the recipe, in one tracking store."""

    def __init__(self, uri: str, results: Results) -> None:
        """Open the store, so that a wrong address shows before the report is made."""
        if not find_spec("mlflow"):
            raise ZooError(f"--mlflow needs an extra: pip install '{DISTRIBUTION}[mlflow]'")
        from mlflow import MlflowClient

        self._results = results
        self.name = ", ".join(dict.fromkeys(run.manifest["recipe"] for run in results.runs))
        with _explaining_failure():
            self._client = MlflowClient(uri)
            found = self._client.get_experiment_by_name(self.name)
            self._experiment = (
                found.experiment_id if found else self._client.create_experiment(self.name)
            )

    def log(self, out: Path, files: Sequence[Path]) -> int:
        """Bring the store up to date with the report in `out`. Returns how many cells were new.

        Logging a report again adds no duplicates, and retires the cells that it no longer has.
        """
        table = self._results.table[self._results.table["status"] == "ok"]
        cells = {
            digest([str(value) for value in values]): rows
            for values, rows in table.groupby([*PARAMETERS, "key"], sort=False)
        }
        report = digest(str(out.resolve()), [r.manifest["fingerprint"] for r in self._results.runs])
        with _explaining_failure():
            logged = self._runs_of(report)
            parent = logged.pop("report", None) or self._create(
                out.resolve().name, report, "report"
            )
            for file in files:
                folder = file.parent.relative_to(out).as_posix()
                self._client.log_artifact(parent, str(file), None if folder == "." else folder)
            for run in self._results.runs:
                name = "recipe" if len(self._results.runs) == 1 else run.folder.path.resolve().name
                self._client.log_text(parent, run.folder.recipe(), f"{_plain(name)}.yaml")
            for stale in logged.keys() - cells.keys():
                self._client.delete_run(logged[stale])
            new = [cell for cell in cells if cell not in logged]
            with Task(f"Logging {len(new)} cells to MLflow", len(new)) as task:
                for cell in new:
                    self._log_cell(cells[cell], report, cell, parent)
                    task.advance()
            self._client.set_terminated(parent)
        return len(new)

    def _runs_of(self, report: str) -> dict[str, str]:
        """The ids of the runs already logged for this report, by cell."""
        ids, token = {}, None
        while True:
            page = self._client.search_runs(
                [self._experiment], f"tags.`zoo.report` = '{report}'", page_token=token
            )
            for run in page:
                cell = run.data.tags["zoo.cell"]
                # One that was interrupted goes by its id, which no cell has, and so is retired.
                is_whole = cell == "report" or run.info.status == "FINISHED"
                ids[cell if is_whole else run.info.run_id] = run.info.run_id
            if not (token := page.token):
                return ids

    def _create(self, name: str, report: str, cell: str, parent: str | None = None) -> str:
        tags = {"zoo.report": report, "zoo.cell": cell}
        if parent:
            tags["mlflow.parentRunId"] = parent
        return str(self._client.create_run(self._experiment, tags=tags, run_name=name).info.run_id)

    def _log_cell(self, rows: pd.DataFrame, report: str, cell: str, parent: str) -> None:
        from mlflow.entities import Metric, Param

        heads = rows.to_dict("records")
        first, now = heads[0], int(time.time() * 1000)
        run = self._create(f"{row_label(rows)} on {first['shift']}", report, cell, parent)
        self._client.log_batch(
            run,
            metrics=[Metric(name, value, now, 0) for name, value in _metrics(heads).items()],
            params=[Param(name, str(first[name])) for name in PARAMETERS],
        )
        self._client.set_terminated(run)


def _metrics(heads: Sequence[Mapping[Any, Any]]) -> dict[str, float]:
    values = {name: heads[0][name] for name in COSTS}
    for row in heads:
        values |= {f"{n}/{_plain(row['head'])}": row[n] for n in ("accuracy", "source_accuracy")}
    return {name: float(value) for name, value in values.items() if pd.notna(value)}


def _plain(name: str) -> str:
    """A name that MLflow takes for a metric or a file."""
    return re.sub(r"[^\w -]", "_", name)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each kind of store raises its own driver's errors.
        raise ZooError(
            f"Cannot log to MLflow: {error}\n"
            "Give --mlflow a server's address, or a local store such as sqlite:///mlflow.db."
        ) from error
