"""Average cells into tables of methods, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence

import pandas as pd

from zoo.bench.report.results import Results
from zoo.bench.report.score_table import Table
from zoo.bench.report.scores import Score, scores, unit_of
from zoo.bench.report.settings import (
    SETTING,
    STREAM,
    Access,
    access_of,
    group_rows,
    like_with_like,
    per_holdout,
    row_label,
    without,
)

LEVELS = {"low": "how the images look", "high": "what the images show"}


def by_shift(results: Results, head: str, value: str = "accuracy") -> Iterator[Table]:
    """For each setting and holdout, methods against shifts, with means over levels and over all.

    A stream of several shifts has a table of its own, with a column for each.
    """
    table = like_with_like(results.table[results.table["head"] == head])
    if value != "accuracy":
        table = table[table[value].notna()]
    for title, rows in group_rows(table, per_holdout(SETTING)):
        labels = list(rows["shift"].unique())
        divided = list(_by_segment(results, title, rows)) if value == "accuracy" else []
        yield from divided
        if value == "accuracy" and len(labels) == 1 and (divided or rows["domain"].iloc[0]):
            continue  # It is a column of that table, or of `by_domain`.
        headers, notes = _short_headers(results, labels)
        columns = {headers[label]: rows[rows["shift"] == label] for label in labels}
        if rows["level"].notna().any() and len(labels) > 1:
            for level, changed in LEVELS.items():
                part = rows[rows["level"] == level]
                if 1 < part["shift"].nunique() < len(labels):
                    columns[header := _unused(f"{level}-level mean", columns)] = part
                    notes.append(f"{header} is over the shifts that change {changed}")
            columns[_unused("mean", columns)] = rows
        yield _table(results, title, columns, notes, value)


def _by_segment(results: Results, title: str, setting: pd.DataFrame) -> Iterator[Table]:
    """For each stream of several shifts, methods against those shifts, and their mean."""
    for label, rows in setting.groupby("shift", sort=False):
        accuracies, published = (
            pd.DataFrame(list(rows[kind]), rows.index, dtype=float)
            for kind in ("segments", "published_segments")
        )
        if accuracies.empty:
            continue
        published, rows = (
            published.reindex(columns=accuracies.columns),
            rows.assign(published_mean=None),
        )
        columns = {
            name: rows.assign(accuracy=accuracies[name], published=published[name], segment=name)
            for name in accuracies.columns
        }
        means = rows["published"].fillna(published.mean(axis=1, skipna=False))
        columns[_unused("mean", columns)] = pd.concat(
            part.assign(published=means) for part in columns.values()
        )
        notes = ["a column for the images of each shift in the one stream"]
        if rows["is_uneven"].any():
            columns[_unused("all images", columns)] = rows
            notes.append("the shifts differ in their number of images, and weigh alike in the mean")
        is_said = str(label) in rows["setting"].iloc[0]
        yield _table(results, title if is_said else f"{title}: {label}", columns, notes)


def by_domain(results: Results, head: str) -> Iterator[Table]:
    """For each holdout that sweeps its `domain`, methods against those domains, and their mean."""
    table = results.table[(results.table["head"] == head) & (results.table["domain"] != "")]
    for title, rows in group_rows(like_with_like(table), [*SETTING, "shift_use"]):
        columns = {str(domain): part for domain, part in rows.groupby("domain", sort=False)}
        note = "a column for each domain of the holdout"
        if len(rows.drop_duplicates(STREAM)) > len(columns):
            note += ", with the mean over its shifts"
        if len(columns) > 1:
            columns[_unused("mean", columns)] = rows
        yield _table(results, title, columns, [note])


def by_holdout(results: Results) -> Iterator[Table]:
    """For each setting's first shift, methods against holdouts and heads."""
    table = like_with_like(results.table[results.table["domain"] == ""])
    for title, rows in group_rows(table, without("protocol", "setting")):
        rows = rows[rows["shift"] == rows["shift"].iloc[0]]
        groups = rows.groupby(["holdout", "head"], sort=False)
        if groups.ngroups > 1:
            columns = {f"{holdout} {head}": part for (holdout, head), part in groups}
            if rows["holdout"].nunique() == 1:
                title += f", {rows['holdout'].iloc[0]}"
                columns = {str(head): part for (_, head), part in groups}
            yield _table(results, f"{title}, {rows['shift'].iloc[0]}", columns)


def stream_names(results: Results, rows: pd.DataFrame) -> dict[tuple[object, ...], str]:
    """A short name for each holdout and shift of one setting."""
    streams = rows.drop_duplicates(STREAM)
    if streams["holdout"].nunique() == 1:
        names = streams["shift"]
    elif streams["holdout"].is_unique:
        names = streams["domain"]
    else:
        headers, _ = _short_headers(results, list(streams["shift"].unique()))
        names = streams["domain"] + " → " + streams["shift"].map(headers)
    return dict(zip(streams[STREAM].itertuples(index=False, name=None), names, strict=True))


def _short_headers(results: Results, labels: list[str]) -> tuple[dict[str, str], list[str]]:
    """Shifts' labels without the names of their swept options, and notes that give those names."""
    known = {label: s for run in results.runs for label, s in run.manifest["shifts"].items()}
    shifts = {label: known[label] for label in labels}
    has_one_name = len({shift["name"] for shift in shifts.values()}) == 1
    headers: dict[str, str] = {}
    notes = []
    for label, shift in shifts.items():
        values, options = " ".join(map(str, shift["swept"].values())), " and ".join(shift["swept"])
        if values and has_one_name:
            headers[label] = values
            if options != "shift":  # A protocol's resets, whose headers say it all.
                notes.append(f"a column for each {options} of the shift {shift['name']}")
        else:
            headers[label] = f"{shift['name']} {values}".strip()
            if values:
                notes.append(f"after a shift's name comes its {options}")
    if len(set(headers.values())) < len(labels):
        return {label: label for label in labels}, []
    return headers, list(dict.fromkeys(notes))


def _unused(header: str, columns: dict[str, pd.DataFrame]) -> str:
    """A header for a mean, even where the user has given a shift that very name."""
    return _unused(f"({header})", columns) if header in columns else header


def _table(
    results: Results,
    title: str,
    columns: dict[str, pd.DataFrame],
    notes: Sequence[str] = (),
    value: str = "accuracy",
) -> Table:
    rows = pd.concat(columns.values()).sort_index(kind="stable")
    scored = [scores(results, part, value) for part in columns.values()]
    by_method = access_of(rows)
    access: dict[str, Access] = {}
    body: dict[str, list[Score | None]] = {}
    sources: dict[str, list[str]] = {}
    for method, own in rows.groupby("method", sort=False):
        label = row_label(own)
        body[label] = [column.get(str(method)) for column in scored]
        access[label] = access[f"{method} (published)"] = by_method[str(method)]
        if value == "accuracy" and own["published_source"].any():
            figures = [_published(part[part["method"] == method]) for part in columns.values()]
            if any(figures):
                body[f"{method} (published)"] = figures
                for source in filter(None, own["published_source"].unique()):
                    sources.setdefault(source, []).append(str(method))
    cited = [f"published for {', '.join(names)}: {source}" for source, names in sources.items()]
    return Table(title, list(columns), body, access, f"{unit_of(rows)}s", [*notes, *cited])


def _published(rows: pd.DataFrame) -> Score | None:
    """A paper's figure for these cells of one method, if it covers every one of them."""
    is_a_mean = rows["shift"].nunique() > 1 and rows["published_mean"].notna().all()
    figures = rows["published_mean" if is_a_mean else "published"]
    return Score(float(figures.mean())) if len(figures) and figures.notna().all() else None
