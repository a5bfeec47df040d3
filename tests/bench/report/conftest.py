import pytest


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a tiny run's time."""
    monkeypatch.setattr("zoo.bench.report.page.figures", lambda *arguments: ())
