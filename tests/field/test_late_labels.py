"""An `Adapter`'s streams, and the labels that come after its answers."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import zoo
from tests.field.serving import shuffled
from tests.test_stored_states import STORED, model_and_source
from zoo.field.stream import late_labels
from zoo.field.stream.history import MOST_MOMENTS, with_moment

CLASSES = ["red", "green", "blue"]


class Harmful(zoo.Method):
    """It gives each class the next one's score, once it has answered `patience` images."""

    patience: int = 0

    def start(self):
        self.seen = 0

    def predict(self, batch):
        self.seen += len(batch)
        return {"class": batch.logits["class"].roll(int(self.seen > self.patience), 1)}


@pytest.fixture(scope="module")
def model():
    """It answers with the brightest channel."""
    module = nn.Sequential(
        nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)
    )
    for layer in (module[0], module[-1]):
        layer.weight.data, layer.bias.data = torch.eye(3).view_as(layer.weight), torch.zeros(3)
    return zoo.load(module, classes=CLASSES, size=8, mean=[0.5] * 3, std=[0.1] * 3)


def colours(count, seed=0):
    """Images and their classes. The model is right on about 80%, and less sure where it is not."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    shades = 0.4 + 0.17 * np.eye(3)[labels] + rng.normal(0, 0.1, (count, 3))
    images = torch.tensor(shades).float().clamp(0, 1)[..., None, None].expand(-1, -1, 8, 8)
    return images, labels


def label(adapter, answers, labels, places=None):
    places = range(len(labels)) if places is None else places
    return [adapter.label(answers.ids[place], CLASSES[labels[place]]) for place in places]


def hits(answers, labels):
    return answers["class"].argmax(1).numpy() == labels


def test_labels_tighten_the_figure_and_leave_the_estimate_alone(model):
    adapter, (images, labels), widths = zoo.Adapter(model, method="static"), colours(1000), []
    answers, before = adapter(images), adapter.status()
    assert len(set(answers.ids)) == 1000 and before.measured is None
    for places in np.split(np.random.default_rng(0).permutation(1000)[:160], [20, 60]):
        assert set(label(adapter, answers, labels, places)) == {"added"}
        measured = adapter.status().measured
        assert measured.low < hits(answers, labels).mean() < measured.high
        widths.append(measured.high - measured.low)
    now = adapter.status()
    assert widths == sorted(widths, reverse=True) and now.estimated == before.estimated
    assert (now.labels, now.basis, now.low, now.high) == (
        160,
        "labels",
        measured.low,
        measured.high,
    )
    assert not now.reverted


def test_repeated_corrected_and_unknown_labels(model):
    adapter, (images, _) = zoo.Adapter(model, method="static"), colours(1)
    answers, foreign = adapter(images), zoo.Adapter(model, method="static")(images)
    (own,), said = answers.ids, CLASSES[answers["class"].argmax()]
    for name, result, value in ((None, "added", 0), (said, "corrected", 1), (said, "repeated", 1)):
        assert adapter.label(own, name) == result
        assert (adapter.status().labels, adapter.status().measured.value) == (1, value)
    assert adapter.label(f" {own.upper()}\n", said.upper()) == "repeated"
    for unknown in ("", "1", 1, None, own[:-1], own.replace("-0-", "-1-", 1), foreign.ids[0]):
        with pytest.raises(zoo.ZooError, match=r"not the id|another server"):
            adapter.label(unknown, said)
    with pytest.raises(zoo.ZooError, match="Did you mean 'green'"):
        adapter.label(own, "gren")
    adapter.reset()
    with pytest.raises(zoo.ZooError, match="forgotten"):
        adapter.label(own, said)


@pytest.mark.parametrize("picked", ["mistakes", "unsure", "one class"])
def test_labels_that_are_no_random_sample_measure_nothing(model, picked):
    adapter, (images, labels) = zoo.Adapter(model, method="static"), colours(400)
    answers = adapter(images)
    confidences, given = (one.numpy() for one in answers["class"].softmax(1).max(1))
    chosen = {"mistakes": given != labels, "unsure": confidences < 0.7, "one class": given == 0}
    label(adapter, answers, labels, np.flatnonzero(chosen[picked])[:40])
    now = adapter.status()
    assert now.labels_skewed and (now.measured, now.gain) == (None, None) and now.basis != "labels"


def test_harm_returns_the_stream_to_the_saved_model_unless_the_labels_were_wrong(model):
    seen, (images, labels) = [], colours(40)
    adapter = zoo.Adapter(model, method=Harmful(), on_change=seen.append)
    saved, answers = (static := zoo.Adapter(model, method="static"))(images), adapter(images)
    adapter.status()
    label(adapter, answers, labels)
    now = adapter.status()
    assert now.reverted and now.gain.high < 0 and "saved model" in now.action and seen[-1].reverted
    assert now.measured.value == pytest.approx(hits(saved, labels).mean())
    assert now.estimated == static.status().estimated
    adapter.save("state.pt")
    (adapter := zoo.Adapter(model, method=Harmful())).load("state.pt")
    assert adapter(images)["class"].equal(saved["class"]) and "harm" in adapter.explain()
    assert adapter(images, stream="other")["class"].equal(answers["class"])
    label(adapter, answers, answers["class"].argmax(1))
    assert not adapter.status().reverted and adapter(images)["class"].equal(answers["class"])


def test_a_good_past_does_not_hide_harm(model, monkeypatch):
    monkeypatch.setattr(late_labels, "COMPARING_LABELS", 25)
    adapter, (images, _) = zoo.Adapter(model, method=Harmful()), colours(100)
    answers = adapter(images)
    given = answers["class"].argmax(1)
    label(adapter, answers, given, range(70))
    assert adapter.status().gain.low > 0
    label(adapter, answers, (given - 1) % 3, range(70, 100))
    assert adapter.status().reverted


def test_an_id_outlives_a_restart_from_an_earlier_state_and_labels_are_bounded(model, monkeypatch):
    monkeypatch.setattr(late_labels, "MOST_LABELS", 10)
    adapter, (images, labels) = zoo.Adapter(model, method="static"), colours(20)
    adapter.save("state.pt")
    answers = adapter(images)
    (adapter := zoo.Adapter(model, method="static")).load("state.pt")
    assert label(adapter, answers, labels, range(1, 20)) == ["added"] * 19
    assert label(adapter, answers, labels, [0, 19]) == ["too old", "repeated"]
    assert adapter.status().labels == 10


def test_each_shift_is_dated_and_ends_the_old_figures(own):
    adapter = zoo.Adapter(zoo.load(own.model), own.source, method=Harmful(patience=40))
    clean, fog = shuffled(own.clean), shuffled(own.fog)
    adapter(clean[:40])
    answers = adapter(clean[40:])
    truths = list(zip(answers.ids, (path.parent.name for path in clean[40:]), strict=True))
    for truth in truths[:20]:
        adapter.label(*truth)
    assert adapter.status().reverted and adapter.status().accuracy > 0.8
    adapter(fog[:40])
    first = adapter.status(estimate=False)
    assert first.shifted and 78 <= first.since <= 84 and not first.reverted
    assert (first.accuracy, first.measured, first.labels) == (None, None, 0)
    adapter.label(*truths[20])
    assert adapter.status().labels == 0 and adapter.record().periods[0].labels == 21
    adapter([np.asarray(Image.open(path)) // 8 for path in clean[:40]])
    second = adapter.status(estimate=False)
    assert second.shifted and 118 <= second.since <= 124 and second.since_time > first.since_time
    assert "darker" in second.changes and second.estimated is None
    adapter.save("state.pt")
    periods = adapter.record().periods
    adapter.load("state.pt")
    assert len(periods) == 3 and adapter.record().periods == periods


def test_labels_that_come_after_their_period_still_end_a_harmful_method(own):
    adapter = zoo.Adapter(zoo.load(own.model), method=Harmful())
    clean, fog = shuffled(own.clean)[:40], shuffled(own.fog)[:40]
    truths = list(zip(adapter(clean).ids, (path.parent.name for path in clean), strict=True))
    adapter(fog)
    for truth in truths[:-1]:
        adapter.label(*truth)
    now = adapter.status(estimate=False)
    assert now.reverted and now.shifted and (now.labels, now.measured) == (0, None)
    adapter(shuffled(own.clean)[40:])
    adapter.label(*truths[-1])  # It is of the method's earlier run, which has been ended.
    assert not adapter.status(estimate=False).reverted


def test_another_stream_changes_no_answer(own):
    alone, shared = (zoo.Adapter(zoo.load(own.model), own.source, max_streams=2) for _ in range(2))
    clean, fog = shuffled(own.clean), shuffled(own.fog)
    for start in range(0, 80, 20):
        shared(clean[start : start + 20], stream="clean")
        images = fog[start : start + 20]
        assert shared(images, stream="fog")["class"].equal(alone(images)["class"])
    assert shared.status("fog").shifted and not shared.status("clean").shifted
    assert shared.status().images == 0
    with pytest.raises(zoo.ZooError, match="limit of 2"):
        shared(fog[0], stream="third")
    shared.save("state.pt")
    shared.reset("fog")
    assert list(shared.records) == ["", "clean"]
    shared.load("state.pt")
    assert shared(fog, stream="fog")["class"].equal(alone(fog)["class"])


def test_a_state_of_format_2_keeps_its_stream_and_takes_labels(tmp_path):
    model, source = model_and_source(tmp_path / "source")
    adapter = zoo.Adapter(model, source, method="t3a")
    adapter.load(STORED / "states-2/t3a.pt")
    saved = torch.load(STORED / "states-2/t3a.pt")["watch"]["alarm"]
    now = adapter.status()
    assert (now.images, now.shifted, now.since) == (25, True, saved["since"])
    assert adapter.label(adapter(colours(1)[0]).ids[0], "red") == "added"
    assert adapter.status().labels == 1


def test_the_history_is_bounded_and_spans_all_of_the_time():
    history = ()
    for second in range(2000):
        history = with_moment(history, zoo.Status(images=second), second)
    times = np.array([moment.time for moment in history])
    assert len(times) == MOST_MOMENTS and (times[0], times[-1]) == (0, 1999)
    assert np.diff(times)[-60:].max() == 1 and np.diff(times).max() < 40
