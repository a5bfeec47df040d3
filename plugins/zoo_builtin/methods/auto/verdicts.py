"""`auto`'s findings, in words."""

from collections import Counter

VERDICTS = {
    (False, False): "nothing changed",
    (True, False): "the images' appearance changed",
    (False, True): "the mix of labels changed",
    (True, True): "both appearance and the mix of labels changed",
}
"""By whether the images' appearance changed, and whether the mix of labels did."""


def summary_of(verdicts: Counter[str]) -> str:
    """A sentence, from the number of images that got each verdict."""
    shares = ((verdict, count / verdicts.total()) for verdict, count in verdicts.most_common())
    found = [f"{verdict} for {share:.0%}" for verdict, share in shares if share >= 0.005]
    return f"It found that {', '.join(found)} of the images." if found else ""
