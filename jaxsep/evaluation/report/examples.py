"""The best, median and worst mixtures, to look at and to listen to."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsep.audio.resample import Block
from jaxsep.evaluation.report.media import LOWEST_HZ, audio_uri, image_uri, spectrogram
from jaxsep.evaluation.results import Results
from jaxsep.evaluation.statistics import mean
from jaxsep.evaluation.systems import LoadedCase, System
from jaxsep.evaluation.tables import show
from jaxsep.metrics.signals import spans
from jaxsep.tasks.cases import CaseAudio, SourceSet, running_energy


class Player(NamedTuple):
    """One signal's spectrogram and audio, as data URIs."""

    system: int | None
    """None for the reference."""
    source: str
    score: str
    image: str
    audio: str


class ListeningExample(NamedTuple):
    """One mixture's references and estimates."""

    rank: str
    name: str
    details: list[str]
    players: list[Player]


def make_examples(results: Results, systems: Sequence[System], scratch: Path) -> list[ListeningExample]:
    """The best, median and worst mixtures of the leading system. Estimates are not kept, so the systems run again.

    Args:
        results: The scores, which rank the mixtures.
        systems: The systems, in the order of the results.
        scratch: A folder for decoded audio.
    """
    values = mean(results.select(results.headline)[results.leader], -1).ravel()
    ranked = np.argsort(values if results.headline.lower_is_better else -values)[: (~np.isnan(values)).sum()]
    ranks: dict[int, str] = {}
    for rank, place in (("Worst", -1), ("Best", 0)) if len(ranked) else ():
        ranks[int(ranked[place])] = rank if len(ranked) > 1 else "Only example"
    if len(ranked) > 2:
        ranks[int(ranked[len(ranked) // 2])] = "Median"
    return [_example(results, systems, index, ranks[index], scratch) for index in map(int, ranked) if index in ranks]


def _example(results: Results, systems: Sequence[System], index: int, rank: str, scratch: Path) -> ListeningExample:
    task, case = results.plan.task, results.plan.cases[index]
    recording = case.load(scratch)
    rate, span = recording.rate, _most_active(recording, task.excerpt_seconds)
    references = recording.references.excerpt(span)

    def read(estimates: SourceSet) -> dict[str, Block]:
        true = references.excerpt(slice(estimates.length))  # another tool's may be shorter
        matched = task.match(true, estimates).signals
        found = {name: matched[name][:] for name in true.signals}
        if task.permutation_invariant:  # such estimates have no sign or scale of their own
            return {name: x * _best_gain(x, true.signals[name][:]) for name, x in found.items()}
        return found

    audio: dict[tuple[int | None, str], Block] = {(None, name): x[:] for name, x in references.signals.items()}
    for number, system in enumerate(systems):
        audio |= {
            (number, name): x for name, x in read(system.estimate(LoadedCase(case, recording, scratch), span)).items()
        }
    # One gain and one colour scale for the whole example, so that levels can be compared.
    gain = 0.9 / max(1e-9, *(float(np.abs(x).max()) for x in audio.values()))
    decibels = {key: spectrogram(x, rate, logarithmic=task.full_band) for key, x in audio.items()}
    top = max(float(levels.max()) for (system, _), levels in decibels.items() if not system)
    with ThreadPoolExecutor() as pool:
        sounds = pool.map(lambda x: audio_uri(gain * x, rate, lossless=not task.full_band), audio.values())
        players = [
            Player(*key, _caption(results, index, *key), image_uri(decibels[key], top), sound)
            for key, sound in zip(audio, sounds, strict=True)
        ]

    details = [f"{condition.label(level)} {condition.title}" for condition, level in results.plan.levels(index).items()]
    if span.stop - span.start < recording.mixture.length:
        details.append(f"excerpt from {span.start / rate:.1f} to {span.stop / rate:.1f} s")
    axis = f"{LOWEST_HZ} Hz to {rate / 2000:g} kHz, logarithmic" if task.full_band else f"0 to {rate / 2000:g} kHz"
    return ListeningExample(rank, case.name, [*details, axis], players)


def _best_gain(estimate: np.ndarray, reference: np.ndarray) -> np.float32:
    return np.float32(np.vdot(estimate, reference) / (np.vdot(estimate, estimate) or 1))


def _caption(results: Results, index: int, system: int | None, source: str) -> str:
    metric = next((each for each in (results.headline, *results.plan.metrics) if each.per_source), results.headline)
    if system is None:
        return ""
    return f"{metric.title} {show(metric, results.scores[index][system][source].values[metric.name])}"


def _most_active(audio: CaseAudio, seconds: float) -> slice:
    """The stretch in which the sources are all most active."""
    length, size = audio.mixture.length, int(seconds * audio.rate)
    if length <= size:
        return slice(0, length)
    steps, activity = list(spans(length, size // 8))[:-1], 0
    for signal in audio.references.signals.values():
        energies = running_energy(np.array([np.square(signal[step]).sum() for step in steps]), 8)
        activity += np.sqrt(energies / (energies.max() or 1))
    start = steps[int(np.argmax(activity))].start
    return slice(start, min(start + size, length))
