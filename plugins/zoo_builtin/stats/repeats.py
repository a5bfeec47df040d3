"""Tell a stream's repeated frames from its new scenes."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

RECENT_SCENES = 8
"""A frame may repeat any of this many."""
FALSE_REPEATS = 0.01
LARGEST_SURE = 2 / 3
"""Twice the usual distance of two frames. Noise and haze bring distinct images nearer."""
HISTORY = 16
VIDEO_LINKS = 7
"""A stream is a video while this many of its last `HISTORY` images resemble the one before."""
CHUNK = 64


def sure_distance(frames: np.ndarray) -> np.ndarray:
    """How near `FALSE_REPEATS` of these distinct images come to a recent one, copies aside."""
    nearest = np.full(len(frames), LARGEST_SURE)
    for lag in range(1, RECENT_SCENES + 1):
        gaps = np.linalg.norm(frames[lag:] - frames[:-lag], axis=1)
        nearest[lag:] = np.minimum(nearest[lag:], np.where(gaps > 0, gaps, 1))
    return np.array(np.quantile(nearest, FALSE_REPEATS, method="lower"))


@dataclass
class Repeats:
    """Reads statistics that are whitened so that the frames of a scene lie within distance 1.

    Distinct handwritten digits may do so too. That is then a sure repeat only in a video.
    """

    sure_distance: float
    scenes: np.ndarray
    """The latest."""
    frames: np.ndarray
    """The last `HISTORY` images."""

    def find(self, frames: np.ndarray, is_evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each may be a repeat, and whether it surely is. None that `is_evidence` is."""
        gaps = self._gaps(frames, is_evidence)
        joined = np.concatenate([self.frames, frames])
        is_linked = np.linalg.norm(np.diff(joined, axis=0, prepend=np.inf), axis=1) < 1
        links = np.convolve(is_linked, np.ones(HISTORY))[len(self.frames) : len(joined)]
        self.frames = joined[-HISTORY:]
        return gaps < 1, gaps < np.where(links >= VIDEO_LINKS, 1, self.sure_distance)

    def _gaps(self, frames: np.ndarray, is_evidence: np.ndarray) -> np.ndarray:
        """Each one's distance to the nearest recent scene."""
        gaps = np.full(len(frames), np.inf)
        for first in range(0, len(frames), CHUNK):
            part, known = frames[first : first + CHUNK], len(self.scenes)
            joined, recent = np.concatenate([self.scenes, part]), list(range(known))
            for place, distances in enumerate(cdist(part, joined)):
                if not is_evidence[first + place]:
                    gaps[first + place] = distances[recent].min(initial=np.inf)
                if gaps[first + place] >= 1:
                    recent = [*recent, known + place][-RECENT_SCENES:]
            self.scenes = joined[recent]
        return gaps
