"""The keyword spotter."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from armprof_workloads.speech import network
from armprof_workloads.speech.features import KWS_FRONT_END, SAMPLE_RATE, FrontEnd
from armprof_workloads.speech.model_files import Classifier, load_classifier
from armprof_workloads.speech.sliding import SlidingFeatures
from armprof_workloads.speech.wav import Audio
from pytest_armprof import ArmprofError, scope

WINDOW = SAMPLE_RATE
STRIDE = SAMPLE_RATE // 2


@dataclass(frozen=True)
class Keyword:
    """The best label of the one-second window that begins ``start`` seconds in."""

    label: str
    score: float
    start: float


class KeywordSpotter:
    """The bundled DS-CNN, or a .tflite or .onnx ``model`` with its labels and front end."""

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        labels: Sequence[str] = (),
        front_end: FrontEnd = KWS_FRONT_END,
    ) -> None:
        self._front_end = front_end
        self._classify: Classifier
        if model is None:
            if labels or front_end != KWS_FRONT_END:
                raise ArmprofError("labels and a front end go with your own model; give that too")
            bundled = network.load("kws")
            self.labels = bundled.labels
            self._classify = lambda features: bundled(features[None, :, :, None]).ravel()
        else:
            self.labels = tuple(labels)
            features = front_end.frames_in(WINDOW) * front_end.coefficients
            self._classify = load_classifier(Path(model), features)

    def scan(self, audio: Audio) -> Iterator[Keyword]:
        """Each whole window's best label, as it is reached. Short audio is padded to one."""
        features = SlidingFeatures(audio, self._front_end)
        for start in range(0, max(len(audio) - WINDOW, 0) + 1, STRIDE):
            with scope("mfcc"):
                window = features.window(start, WINDOW, pad=True)
            with scope("inference"):
                scores = self._classify(window)
            if len(scores) != len(self.labels):
                raise ArmprofError(
                    f"the model gives {len(scores)} scores, but has {len(self.labels)} labels; "
                    "list one label for each output, in order"
                )
            yield Keyword(self.labels[scores.argmax()], float(scores.max()), start / SAMPLE_RATE)
