"""Score the bundled int8 models on voices and phrases that were kept out of training.

Usage: python training/evaluate.py WORK_DIR [FOLDER_OF_RECORDINGS]
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from augment import Augmenter
from synthesise import KEYWORDS, load

from armprof_workloads.speech import KeywordSpotter, Pipeline, Recogniser, WavFile


def word_errors(said: list[str], heard: list[str]) -> int:
    """The fewest insertions, deletions and substitutions that turn one into the other."""
    row = list(range(len(heard) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for place, other in enumerate(heard):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[-1] + 1))
    return row[-1]


def main(work: Path, recordings: Path | None) -> None:
    spotter, recogniser, rng = KeywordSpotter(), Recogniser(), np.random.default_rng(1)
    for group, clips in load(work, "test").items():
        right = keywords = errors = words = false_triggers = others = 0
        for text, clip in clips:
            before = max(16000 - len(clip), 0) // 2 if " " not in text else 2000
            audio = np.pad(clip * 0.4, (before, max(before, 2000)))
            audio = (audio + rng.normal(0, 0.001, len(audio))).astype(np.float32)
            if " " in text:
                errors += word_errors(text.split(), recogniser.transcribe(audio).split())
                words += len(text.split())
                continue
            best = next(spotter.scan(audio))
            label = best.label if best.score >= 0.7 else None
            keywords += text in KEYWORDS
            right += text == label
            others += text != "yes"
            false_triggers += text != "yes" and label == "yes"
        print(
            f"{group}: keywords {right}/{keywords}, word errors {errors}/{words}, "
            f"other words taken for yes {false_triggers}/{others}"
        )
    augmenter, pipeline = Augmenter(seed=99), Pipeline()
    noises = [
        augmenter.noise(80000) * level for level in (0, 0.001, 0.01, 0.1, 0.3) for _ in range(20)
    ]
    triggers = sum(pipeline(noise).trigger is not None for noise in noises)
    print(f"silence and noise: {triggers} triggers in {len(noises)} clips of 5 s")
    for path in sorted(recordings.glob("*.wav")) if recordings else []:
        found = [f"{word.label} {word.score:.2f}" for word in spotter.scan(WavFile(path))]
        heard = pipeline(path)
        print(f"{path.name}: {', '.join(found)}; triggered: {bool(heard.trigger)}; {heard.text!r}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
