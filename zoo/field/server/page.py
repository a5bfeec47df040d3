"""The server's page: each stream's status, with its past."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlencode

from zoo.core.terminal import printable
from zoo.field.server.history_chart import history_chart
from zoo.field.status import Period, Status, StreamRecord
from zoo.pages.markup import NO_FIGURE, Sheet
from zoo.pages.rendering import as_png, render

MOST_CHARTS = 3
"""Drawing takes time from the answers. Further streams have their charts on their own pages."""
URGENCY = ("bad", "warn", "good", "plain")


class Finding(NamedTuple):
    """What a page, or a stream's part of it, opens with."""

    sentence: str
    certainty: str
    tone: str


def status_page(streams: Sequence[StreamRecord], url: str) -> bytes:
    """Those that need attention come first. `url` is the server's own, with its last slash."""
    streams = [one for one in streams if one.status.images or one.status.stream] or streams
    streams = sorted(streams, key=lambda one: URGENCY.index(_finding(one.status).tone))
    statuses = [one.status for one in streams]
    sections = [
        {
            "status": one.status,
            "name": _name(one.status),
            "link": "?" + urlencode({"stream": one.status.stream}),
            "state": _state(one.status),
            "finding": _finding(one.status),
        }
        for one in streams
    ]
    for section, one in zip(sections[:MOST_CHARTS], streams, strict=False):
        section["chart"] = history_chart(_name(one.status), one.history, one.periods)
        section["periods"] = _periods(one) if one.periods[1:] or one.status.shifted else None
        section["images"] = [as_png(image) for image in reversed(one.status.unfamiliar_images)]
    why, command = _next_step(statuses, url)
    return render(
        "status",
        finding=_opening(statuses),
        why=why,
        command=command,
        streams=sections,
        most_charts=MOST_CHARTS,
        now=_date(datetime.now().timestamp()),
    )


def _name(status: Status) -> str:
    return printable(status.stream) or "(unnamed)"


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time).astimezone():%d %b %Y, %H:%M:%S %Z}"


def _appearance(own: Status | Period) -> str:
    if own.shifted is None:
        return "not watched"
    if not own.shifted:
        return "as usual"
    *first, last = own.changes or ["different"]
    return f"{', '.join(first)} and {last}" if first else last


def _state(status: Status) -> str:
    if status.reverted:
        return "back on the saved model"
    return _appearance(status) if status.images else "no images"


def _finding(status: Status) -> Finding:
    if not status.images:
        return Finding("No image has come yet.", "", "plain")
    if status.reverted:
        gain = "The labels of earlier shifts showed that."
        if status.gain and status.gain.high < 0:
            gain = f"The labels put its gain at {status.gain}."
        return Finding("Adapting did harm, so the saved model answers.", gain, "bad")
    if status.shifted is None:
        lack = "The model has no reference, and the server no --source."
        return Finding("zoo cannot tell whether the images have changed.", lack, "plain")
    since = ""
    if status.since is not None and status.since_time is not None:
        since = f"That began on {_date(status.since_time)}, after {status.since:,} images."
    if status.shifted:
        return Finding(f"The images now look {_appearance(status)}.", since, "warn")
    return Finding(f"The images look as usual{' again' if status.since else ''}.", since, "good")


def _opening(statuses: Sequence[Status]) -> Finding:
    """Of the first stream, unless several are in its state."""
    first, count = statuses[0], len(statuses)
    finding = _finding(first)
    alike = sum(_finding(one).tone == finding.tone for one in statuses)
    if count > 1 and (alike > 1 or not (first.shifted or first.reverted)):
        sentence = {
            "bad": f"Adapting did harm in {alike} of {count} streams, so the saved model answers.",
            "warn": f"The images have changed in {alike} of {count} streams.",
            "good": "No stream's images have changed.",
        }.get(finding.tone, finding.sentence)
        sure = "Each stream is judged by its own images and labels."
        return Finding(sentence, sure, finding.tone)
    if count > 1:
        sentence = f"In “{_name(first)}”, {finding.sentence[0].lower()}{finding.sentence[1:]}"
        finding = finding._replace(sentence=sentence)
    return finding._replace(certainty=f"{finding.certainty} {_accuracy(first)}".strip())


def _accuracy(status: Status) -> str:
    if status.basis == "labels":
        return f"The accuracy is {status.measured}, measured on {status.labels:,} labels."
    if status.basis == "estimate":
        return f"Without labels, the accuracy is estimated at {status.estimated}."
    return f"zoo cannot tell the accuracy. {status.cannot_tell}"


def _next_step(statuses: Sequence[Status], url: str) -> tuple[str, list[str]]:
    if any(one.images for one in statuses):
        why = "To measure the accuracy, send the true classes of some answers, chosen at random:"
        return why, ["curl", "-d", '{"id": "ID", "class": "CLASS"}', f"{url}label"]
    query = "?" + urlencode({"stream": statuses[0].stream}) if statuses[0].stream else ""
    return "Send one:", ["curl", "--data-binary", "@photo.jpg", f"{url}predict{query}"]


def _periods(stream: StreamRecord) -> Sheet:
    """The latest first. The chart marks each with its number."""
    rows = [
        [
            f"{number}. {_appearance(period)}",
            _date(period.time),
            f"{period.since:,}",
            f"{period.labels:,}",
            str(period.measured or NO_FIGURE),
            str(period.gain or NO_FIGURE) + (", so it stopped" if period.reverted_at else ""),
        ]
        for number, period in enumerate(stream.periods, 1)
    ]
    header = ["The images look", "Since", "After image", "Labels", "Measured", "Gain by adapting"]
    return Sheet("Shifts", [header, *reversed(rows)], ["each shift begins its figures anew"])
