"""The speech pipeline and its stages as workloads, on the synthesised demo clip."""

from __future__ import annotations

from armprof_workloads.speech import Heard, KeywordSpotter, Pipeline, Recogniser, WavFile, features
from armprof_workloads.speech.features import SAMPLE_RATE, Floats
from armprof_workloads.speech.keywords import WINDOW
from armprof_workloads.speech.lexicon import LexiconDecoder
from armprof_workloads.speech.network import BUNDLED, load
from armprof_workloads.speech.recogniser import VOCABULARY
from pytest_armprof import Case, scope, workload

DEMO = BUNDLED / "demo.wav"
# What training/export.py speaks into the clip: the trigger in its first second, then this.
DEMO_COMMAND = "please turn on the kitchen light play music"


@workload("kws_asr")
def kws_asr() -> Case:
    audio, pipeline = WavFile(DEMO)[:], Pipeline()
    info: dict[str, object] = {}

    def check(heard: Heard) -> bool:
        info["heard"] = f"{heard.trigger and heard.trigger.label}: {heard.text}"
        return heard.text == DEMO_COMMAND

    return Case(lambda: pipeline(audio), check, len(audio) / SAMPLE_RATE, info)


@workload("kws")
def kws() -> Case:
    audio, spotter = WavFile(DEMO)[:], KeywordSpotter()
    return Case(
        lambda: list(spotter.scan(audio)),
        lambda found: (
            [word.start for word in found if word.label == "yes" and word.score > 0.7] == [0]
        ),
        len(audio) / SAMPLE_RATE,
    )


@workload("asr")
def asr() -> Case:
    audio, recogniser = WavFile(DEMO)[WINDOW:], Recogniser()
    seconds = len(audio) / SAMPLE_RATE
    return Case(lambda: recogniser.transcribe(audio), lambda text: text == DEMO_COMMAND, seconds)


@workload("mfcc", params={"front_end": ["kws", "asr"]})
def mfcc(front_end: str) -> Case:
    audio = WavFile(DEMO)[:]
    settings = features.KWS_FRONT_END if front_end == "kws" else features.ASR_FRONT_END

    @scope("mfcc")
    def run() -> Floats:
        return features.mfcc(audio, settings)

    def check(output: Floats) -> bool:
        # Features are right if the model that was trained on them hears what was said.
        if front_end == "kws":
            spotter = load("kws")
            return spotter.labels[spotter(output[None, :49, :, None]).argmax()] == "yes"
        recogniser, window = load("asr"), features.with_deltas(output[WINDOW // settings.stride :])
        scores = recogniser(window[None, :, None])[0, :, 0]
        decoder = LexiconDecoder(VOCABULARY, recogniser.labels)
        decoder.feed(scores)
        return decoder.text() == DEMO_COMMAND

    return Case(run, check, len(audio) / SAMPLE_RATE)
