import pytest


@pytest.fixture
def no_plots(monkeypatch):
    """Rendering the three pictures takes far longer than scoring."""
    monkeypatch.setattr("detector.evaluation.validation.render", lambda figure: b"")
