"""Keyword spotting, and speech recognition after the trigger word."""

from armprof_workloads.speech.features import FrontEnd
from armprof_workloads.speech.keywords import Keyword, KeywordSpotter
from armprof_workloads.speech.pipeline import Heard, Pipeline
from armprof_workloads.speech.recogniser import Recogniser
from armprof_workloads.speech.wav import WavFile
from armprof_workloads.speech.wav2vec2 import Wav2Vec2

__all__ = [
    "FrontEnd",
    "Heard",
    "Keyword",
    "KeywordSpotter",
    "Pipeline",
    "Recogniser",
    "Wav2Vec2",
    "WavFile",
]
