"""Music separation: a song into its stems."""

import itertools
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from jaxsep.data.corpus import find_songs, holds_songs, stem_owners
from jaxsep.presets import SMALL_MUSIC
from jaxsep.tasks.cases import CaseAudio, SourceSet, StoredCase
from jaxsep.tasks.plan import Plan, Selection
from jaxsep.tasks.scores import Metric, Score, ScoresBySource
from jaxsep.tasks.task import Settings, Task

SDR = Metric("sdr", "SDR", "BSS Eval v4 source to distortion, dB", median=True, unit="dB")
METRICS = (
    SDR,
    SDR._replace(name="isr", title="ISR", about="BSS Eval v4 image to spatial distortion, dB"),
    SDR._replace(name="sir", title="SIR", about="BSS Eval v4 source to interference, dB"),
    SDR._replace(name="sar", title="SAR", about="BSS Eval v4 source to artefacts, dB", suits_input=False),
    Metric("track_sdr", "Track SDR", "source to error over the whole track, dB", unit="dB"),
    Metric("gnsdr", "GNSDR", "BSS Eval v3 SDR less the mixture's, averaged by length, dB", unit="dB", by_length=True),
)


def _plan(task: Task, selection: Selection) -> Plan:
    corpus = task.find_corpus(selection.data, selection.split)
    songs, names = selection.spread(corpus.items), sorted(corpus.items[0].sources)
    stems = _stems_by_source(names, selection.sources or _coarsest(selection.model_sources, names))
    cases = []
    for song in songs:
        files = {source: [song.sources[stem] for stem in owned] for source, owned in stems.items()}
        cases.append(StoredCase(song.name, files, song.mixture, mono=False))
    metrics = selection.choose_metrics(task.metrics)
    return Plan(task, metrics, list(stems), cases, stems=stems, items=songs, part=selection.part(corpus))


def _coarsest(models: Sequence[Sequence[str]], stems: list[str]) -> Sequence[str]:
    """The sources of a model that tells fewer stems apart than the songs do, such as vocals and backing."""
    fewest = min(models, key=len, default=())
    fewest = sorted(fewest, key=lambda name: name == "other")  # it takes the rest
    return fewest if len(fewest) < len(stems) and set(stems) >= set(fewest[:-1]) else ()


def _stems_by_source(stems: list[str], wanted: Sequence[str]) -> dict[str, list[str]]:
    names = list(dict.fromkeys(name.lower() for name in wanted))
    if len(names) == 1:  # it would take the stems left out, and so be the mixture
        others = [stem for stem in stems if stem not in names]
        names.append(others[0] if len(others) == 1 else f"no_{names[0]}")
    owners = stem_owners(stems, names or stems)
    return {source: [stem for stem in stems if owners[stem] == source] for source in sorted(set(owners.values()))}


def _score(names: Sequence[str], audio: CaseAudio, systems: Sequence[SourceSet]) -> list[ScoresBySource]:
    from jaxsep import metrics
    from jaxsep.metrics.filtered import filtered_sdrs
    from jaxsep.metrics.ratios import CEILING_DB, FLOOR_DB

    stems = audio.references.signals
    results = [{stem: Score() for stem in stems} for _ in systems]

    @cache
    def gains(stem: str) -> list[float]:
        estimates = [system.signals[stem] for system in systems]
        signals = [audio.mixture, *(x for x in estimates if x != audio.mixture)]  # the input's is the mixture
        sdrs = filtered_sdrs(stems[stem], signals)
        return [sdrs[signals.index(x)] - sdrs[0] for x in estimates]

    def gain(stem: str, index: int) -> float:
        return gains(stem)[index]

    for (index, system), stem in itertools.product(enumerate(systems), stems):
        results[index][stem].measure("track_sdr", partial(metrics.track_sdr, stems[stem], system.signals[stem]))
        if "gnsdr" in names:
            results[index][stem].measure("gnsdr", partial(gain, stem, index))
    if set(names) <= {"track_sdr", "gnsdr"}:
        return results
    estimates = [[system.signals[stem] for stem in stems] for system in systems]
    for scores, bss in zip(results, metrics.bss_eval_systems(list(stems.values()), estimates, audio.rate), strict=True):
        for name, by_stem in bss._asdict().items():
            for score, windows in zip(scores.values(), by_stem, strict=True):
                score.windows[name] = windows.tolist()
                if np.isnan(windows).all() and score.values["track_sdr"] == FLOOR_DB:
                    score.values[name] = FLOOR_DB  # or silence on the hardest songs would raise the median
                elif np.isnan(windows).all():
                    score.miss(name, score.notes.get("track_sdr", "every window has a silent stem or estimate"))
                else:
                    score.values[name] = float(np.nanmedian(np.nan_to_num(windows, True, np.nan, CEILING_DB, FLOOR_DB)))
    return results


def _write_demo(folder: Path) -> Settings:
    from jaxsep.data import synthetic

    synthetic.write_music(folder)
    return {"data": str(folder)}


MUSIC = Task(
    title="Music separation",
    find_corpus=find_songs,
    recognises=holds_songs,
    mixing="jaxsep.data.music:MusicMixing",
    write_demo=_write_demo,
    demo_mixture="test/*/mix*",
    defaults={"model.sources": ()},  # the data's stems
    presets={"paper": {}, "small": SMALL_MUSIC},
    plan=_plan,
    options=("sources",),
    metrics=METRICS,
    score=_score,
    max_workers=8,  # each takes hundreds of megabytes of memory, and keeps decoded songs on disk
    unit="track",
    summary="Scores are in dB, averaged over stems, and higher is better. BSS Eval takes the median "
    "over seconds and then over tracks, track SDR the mean over tracks, and GNSDR weights them by length.",
    excerpt_seconds=6,
    full_band=True,
)
