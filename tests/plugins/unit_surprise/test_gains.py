import pytest


@pytest.mark.parametrize(
    "method", ["{use: surprise, lr: 0.01}", "{use: learned_rule, episodes: 6, updates: 15}"]
)
def test_five_labels_a_class_win_back_a_change_of_colour(accuracy_of, method):
    assert accuracy_of(method, "recoloured") > accuracy_of("static", "recoloured") + 0.15
