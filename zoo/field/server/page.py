"""The server's status page."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter

import numpy as np

from zoo.field.status import Moment, StreamRecord
from zoo.pages.rendering import as_png, render

WIDTH = 900
HEIGHT = 120
"""Of each chart's plotting area. Its values run from 0 to 1."""


def status_page(streams: Sequence[StreamRecord], url: str) -> bytes:
    """Of the first stream."""
    now, history = streams[0].status, [(one.time, one) for one in streams[0].history]
    times = [time for time, _ in history] or [0]
    span = max(times[-1] - times[0], 1)
    ticks = [(WIDTH * (time - times[0]) / span, status) for time, status in history]

    def points(run: Sequence[tuple[float, Moment]], field: str) -> str:
        return " ".join(f"{x:.1f},{HEIGHT * (1 - attrgetter(field)(own)):.1f}" for x, own in run)

    def runs(field: str) -> list[list[tuple[float, Moment]]]:
        """The stretches in which it is known. A lone tick is doubled, to draw as a dot."""
        parts = groupby(ticks, lambda tick: getattr(tick[1], field) is not None)
        found = [list(run) for is_known, run in parts if is_known]
        return [[*run, run[-1]] for run in found]

    shifts = [list(run) for shifted, run in groupby(ticks, lambda t: t[1].shifted) if shifted]
    return render(
        "status",
        now=now,
        width=WIDTH,
        height=HEIGHT,
        ends=[
            f"{datetime.fromtimestamp(t).astimezone():%d %b %X %Z}" for t in (times[0], times[-1])
        ],
        has_history=bool(history),
        shifts=[(run[0][0], max(run[-1][0] - run[0][0], 2)) for run in shifts],
        drift=[points(run, "drift") for run in runs("drift")],
        accuracy=[points(run, "estimated.value") for run in runs("estimated")],
        intervals=[
            f"{points(r, 'estimated.low')} {points(r[::-1], 'estimated.high')}"
            for r in runs("estimated")
        ],
        images=[as_png(np.asarray(image)) for image in reversed(now.unfamiliar_images)],
    )
