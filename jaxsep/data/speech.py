"""Training examples from clean speech and noise, or from clean and noisy pairs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxsep.audio.files import AudioFile
from jaxsep.data.cache import Clip, Format, decode_all
from jaxsep.data.corpus import Corpus, find_corpus, find_noise
from jaxsep.data.examples import Example, Examples, Recordings
from jaxsep.data.noises import generated_noise
from jaxsep.data.splits import Split
from jaxsep.data.variation import add_pause, random_filter, random_line
from jaxsep.runtime.errors import UserError, unknown
from jaxsep.runtime.settings import setting

SOURCES = ("speech", "noise")
NoiseFiles = list[tuple[str, list[AudioFile]]]  # a kind that is named twice is drawn twice as often


@dataclass(frozen=True)
class SpeechMixing:
    """The `--mix.*` settings of the speech models. Pairs keep their own noise, and are never filtered or paused."""

    snrs: tuple[float, ...] = setting((-3, 0, 3, 6, 9, 12, 15, 18), "SNRs in dB to draw from", -60, 100)
    kinds: tuple[str, ...] = setting((), "the kinds of noise to use; by default all")
    held_out: tuple[str, ...] = setting((), "kinds of noise to validate on, and never to train on")
    speeds: tuple[float, ...] = setting((1.0,), "playing speeds to draw from; each is cached apart", 0.5, 2)
    generated: float = setting(0.0, "the share of noise that is generated: babble, hum and the like", 0, 1)
    layered: float = setting(0.0, "the share of examples with a second, quieter noise", 0, 1)
    filter_db: float = setting(0.0, "spread of the speech's random filter; the noise's is 1.5 times as wide", 0, 20)
    narrow: float = setting(0.0, "the share of examples cut to a narrower band, as by a telephone", 0, 1)
    pauses: float = setting(0.0, "the share of examples whose speech is partly or wholly silenced", 0, 1)

    def source_names(self, data: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
        if wanted not in ((), SOURCES):
            raise UserError("an enhancer's sources are always speech,noise; leave out model.sources")
        return SOURCES

    def survey(self, data: str, noise: tuple[str, ...], split: Split) -> tuple[Corpus, NoiseFiles]:
        """Lists and checks what `examples` would decode."""
        corpus = find_corpus(data, split, "speech")
        if corpus.kind == "pairs" and noise:
            raise UserError(f"{data} already pairs clean with noisy speech; drop --noise, or give the clean folder")
        if corpus.kind != "pairs" and not noise:
            raise UserError(f"{data} has no clean/ and noisy/ folders, so it is taken as clean speech; add --noise DIR")
        return corpus, self._chosen_noise(noise, split) if noise else []

    def examples(self, data: str, noise: tuple[str, ...], split: Split, form: Format, cache: Path) -> Examples:
        corpus, noise_files = self.survey(data, noise, split)
        files = [[item.sources["speech"], *filter(None, [item.mixture])] for item in corpus.items]
        speeds = self.speeds if split == "train" else ()
        utterances = Recordings(files, speeds, form, cache)
        contents = [(item.name, group[0].samples) for item, group in zip(corpus.items, utterances.groups, strict=False)]

        def draw_pair(rng: np.random.Generator) -> Example:
            pair, start = utterances.place(rng)
            crops = np.zeros((2, form.segment, form.channels), np.float16)
            for clip, crop in zip(pair, crops, strict=True):
                clip.read_into(crop, start)
            return Example(crops, np.array([[1, 0], [-1, 1]], np.float32), np.zeros(2, bool))

        if not noise:
            return Examples(draw_pair, contents)
        kinds, made = _audible_clips(noise_files, speeds, form, cache), []
        if self.generated:
            made_files = generated_noise([group[0] for group in utterances.groups], form.rate, cache)
            made = [clip for clip in decode_all(made_files, form.rate, form.channels, cache).values() if clip.rms]
        lengths = [[clip.samples for clip in recordings] for recordings in kinds]
        return Examples(lambda rng: self._draw(utterances, kinds, made, form, rng), contents, lengths)

    def _chosen_noise(self, folders: tuple[str, ...], split: Split) -> NoiseFiles:
        if not self.snrs:
            raise UserError("mix.snrs is empty; give at least one SNR")
        found = find_noise(folders, split)
        for kind in {*self.kinds, *self.held_out} - set(found):
            raise unknown("noise kind", kind, found)
        trained = [kind for kind in self.kinds or found if kind not in self.held_out]
        if not trained:
            raise UserError("mix.held_out leaves no kind of noise to train on; hold out fewer")
        return [(kind, found[kind]) for kind in (trained if split == "train" else self.held_out or trained)]

    def _draw(
        self, utterances: Recordings, kinds: list[list[Clip]], made: list[Clip], form: Format, rng: np.random.Generator
    ) -> Example:
        def happens(share: float) -> bool:
            return share > 0 and rng.random() < share

        def add_noise(crop: np.ndarray) -> float:
            """Fills a crop, and returns the gain that brings it to the speech's level."""
            recordings = made if made and happens(self.generated) else kinds[rng.integers(len(kinds))]
            clip = recordings[rng.integers(len(recordings))]
            clip.loop_into(crop, int(rng.integers(clip.samples)))
            return speech.rms / clip.rms

        (speech,), start = utterances.place(rng)
        crops = np.zeros((3 if self.layered else 2, form.segment, form.channels), np.float16)
        gains = np.eye(2, len(crops), dtype=np.float32)
        speech.read_into(crops[0], start)
        gains[1, 1] = add_noise(crops[1])
        if happens(self.layered):
            quieter = 10 ** (rng.uniform(-15, 0) / 20)
            gains[1, 2] = add_noise(crops[2]) * quieter
            gains[1] /= np.hypot(1, quieter)
        gains[1] *= 10 ** (-self.snrs[rng.integers(len(self.snrs))] / 20)
        if happens(self.pauses):
            add_pause(crops[0], rng)

        responses = None
        if self.filter_db or self.narrow:
            filters = [random_filter(self.filter_db * width, rng) for width in (1, 1.5, 1.5)[: len(crops)]]
            responses = (np.stack(filters) * (random_line(form.rate, rng) if happens(self.narrow) else 1)).astype(
                np.float32
            )
        return Example(crops, gains, np.zeros(len(crops), bool), responses)


def _audible_clips(noise: NoiseFiles, speeds: tuple[float, ...], form: Format, cache: Path) -> list[list[Clip]]:
    """The recordings of each kind of noise."""
    kinds = []
    for kind, files in noise:
        groups = Recordings([[file] for file in files], speeds, form, cache).groups
        kinds.append([clip for (clip,) in groups if clip.rms])
        if not kinds[-1]:
            raise UserError(f"the noise {kind!r} is digital silence; remove it")
    return kinds
