import numpy as np
from PIL import Image


def test_tuned_memory_helps_under_class_shift_and_only_through_its_state(run, tmp_path):
    rng = np.random.default_rng(0)
    for label, pattern in enumerate(rng.normal(0, 14, (12, 8, 8, 3))):
        folder = tmp_path / "noisy" / f"plain class{label}"
        folder.mkdir(parents=True)
        # The noise lies along the patterns themselves, so no classifier can remove it.
        for number, mix in enumerate(rng.normal(0, 0.45, (200, 12))):
            patterns = np.random.default_rng(0).normal(0, 14, (12, 8, 8, 3))
            pixels = 128 + pattern + np.tensordot(mix, patterns, 1)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    tuned = "frozen: true, epochs: 1, tune_epochs: 3, tune: {use: class_shift, tasks: 4}"
    table = run(
        "data={use: pair_folders, root: noisy, size: 8}",
        "holdout={use: seen_pairs, test: 0.3, validation: 0.25}",
        "shifts={use: class_shift, tasks: 4}",
        f"methods=[static, {{use: lstm, {tuned}}}, {{use: lstm, name: off, memory: no, {tuned}}}]",
        "repeats=2",
    )
    accuracy = table.query("head == 'class'").groupby("method")["accuracy"].mean()
    assert accuracy["static"] > 0.5
    assert accuracy["lstm"] > max(accuracy["static"], accuracy["off"]) + 0.03
