"""What `modular` did to the units, from a finished run of it and of its control.

python benchmarks/unit_surprise/modular.py RUN FIGURE.png

It prints each method's share of surprised units, and draws the first seed's surprise maps side by
side. To show whether units escaped by dying or by crowding into one bin, it also prints that seed's
share of dead units, and the mean entropy of its source histograms.
"""

import sys
from pathlib import Path

import numpy as np

import zoo
from zoo.bench.report.results import Results
from zoo.bench.store import RunFolder
from zoo_builtin.monitors.surprise_figures import by_layer, surprise_figures

SHOWN = ("grass", "blur", "H1")


def main(run, figure):
    folder = RunFolder(Path(run))
    table = Results.read([folder]).table.query("head == 'class' and status == 'ok'")
    arrays = {key: folder.arrays(key, "method/") for key in table["key"]}
    table = table.assign(surprised=[float(own["surprised_share"]) for own in arrays.values()])
    outcomes = {
        (row.shift, row.method): zoo.Outcome(
            f"{row.shift}\n{row.method}", row.level, arrays[row.key]
        )
        for row in table[table["seed"] == table["seed"].min()].itertuples()
    }
    for values in ("surprised", "accuracy"):
        for columns in ("shift", "level"):
            print(values, (100 * table.pivot_table(values, "method", columns)).round(1), sep="\n")
    for method in table["method"].unique():
        histograms = by_layer(outcomes[SHOWN[0], method], "source")
        entropy = {k: -(p * np.log(p + 1e-9)).sum(1).mean() for k, p in histograms.items()}
        print(method, f"dead: {outcomes[SHOWN[0], method].arrays['dead_share']:.1%}")
        print(method, "entropy:", {layer: f"{nats:.2f}" for layer, nats in entropy.items()})
    shown = [outcomes[shift, method] for shift in SHOWN for method in table["method"].unique()]
    next(surprise_figures(shown))[1].savefig(figure, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
