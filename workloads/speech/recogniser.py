"""The bundled wav2letter-style recogniser, and CTC decoding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from armprof_workloads.speech import network
from armprof_workloads.speech.features import ASR_FRONT_END, Floats, pad_with_silence, with_deltas
from armprof_workloads.speech.sliding import SlidingFeatures
from armprof_workloads.speech.wav import Audio
from pytest_armprof import scope

WINDOW = 47712
STRIDE = 16000
FRAMES = 296
CONTEXT_ROWS = 49
SCORE_THRESHOLD = 0.5


class Recogniser:
    """Spells out speech in its small command vocabulary."""

    def __init__(self) -> None:
        self._network = network.load("asr")

    def transcribe(self, audio: Audio, start: int = 0) -> str:
        """The words from sample ``start`` on."""
        length, labels = len(audio) - start, self._network.labels
        if length < ASR_FRONT_END.frame:
            return ""
        features, best = SlidingFeatures(audio, ASR_FRONT_END), []
        count = window_count(length)
        for index in range(count):
            with scope("mfcc"):
                frames = features.window(start + index * STRIDE, WINDOW)
                inputs = with_deltas(pad_with_silence(frames, FRAMES, ASR_FRONT_END))
            with scope("inference"):
                scores = self._network(inputs[None, :, None, :])[0, :, 0]
            with scope("decode"):
                best += confident_labels(scores, first=index == 0, last=index == count - 1)
        with scope("decode"):
            return collapse(best, labels)


def window_count(samples: int) -> int:
    return 1 - (-max(0, samples - WINDOW) // STRIDE)


def confident_labels(scores: Floats, *, first: bool, last: bool) -> list[int]:
    """The best label of each row that belongs to this window and passes the threshold.

    Context rows belong to a neighbouring window. They are left out rather than set to the
    blank, which would split a letter that spans two windows into two letters.
    """
    rows = scores[0 if first else CONTEXT_ROWS : None if last else -CONTEXT_ROWS]
    labels: list[int] = rows.argmax(axis=1)[rows.max(axis=1) >= SCORE_THRESHOLD].tolist()
    return labels


def collapse(best: Iterable[int], labels: Sequence[str]) -> str:
    """Greedy CTC: merge repeats, then drop the blanks, whose label is empty."""
    return " ".join("".join(labels[index] for index, _ in groupby(best)).split())
