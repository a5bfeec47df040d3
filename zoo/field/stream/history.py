"""A stream's status over time, in a fixed amount of memory."""

from dataclasses import fields, replace

import numpy as np

from zoo.field.status import Moment, Status

MOST_MOMENTS = 500
STEP_SECONDS = 1
DRAWN = tuple(field.name for field in fields(Moment) if field.name != "time")


def with_moment(history: tuple[Moment, ...], status: Status, now: float) -> tuple[Moment, ...]:
    """The history up to now. The gaps between its moments grow in proportion to their age."""
    moment = Moment(time=now, **{name: getattr(status, name) for name in DRAWN})
    if history and now - (last := history[-1]).time < STEP_SECONDS:
        return (*history[:-1], replace(moment, time=last.time))
    history = (*history, moment)
    if len(history) <= MOST_MOMENTS:
        return history
    times = np.array([one.time for one in history])
    least_missed = 1 + int(np.argmin((times[2:] - times[:-2]) / (now - times[1:-1])))
    return history[:least_missed] + history[least_missed + 1 :]
