"""Training examples from clean speech and noise, or from clean and noisy pairs."""

from dataclasses import dataclass
from pathlib import Path

from jaxsep.audio.files import AudioFile
from jaxsep.data.cache import Format
from jaxsep.data.clips import Clip
from jaxsep.data.corpus import Corpus, find_noise, find_speech
from jaxsep.data.examples import Example, Examples, shapes_of
from jaxsep.data.noises import generated_noise
from jaxsep.data.recordings import Timeline, decode_groups
from jaxsep.data.speech_draws import NoisyDraw, PairDraw
from jaxsep.data.splits import Split
from jaxsep.runtime.errors import UserError, unknown
from jaxsep.runtime.settings import setting

SOURCES = ("speech", "noise")
NoiseFiles = list[tuple[str, list[AudioFile]]]  # a kind that is named twice is drawn twice as often


@dataclass(frozen=True)
class SpeechMixing:
    """The `--mix.*` settings of the speech models.

    Pairs keep their own noise, and are never filtered or paused. Validation examples are the speech and the noise as
    they were recorded, at these SNRs.
    """

    snrs: tuple[float, ...] = setting((-3, 0, 3, 6, 9, 12, 15, 18), "SNRs in dB to draw from", -60, 100)
    kinds: tuple[str, ...] = setting((), "the kinds of noise to use; by default all")
    held_out: tuple[str, ...] = setting((), "kinds of noise to validate on, and never to train on")
    speeds: tuple[float, ...] = setting((1.0,), "speed perturbation factors; each is cached separately", 0.5, 2)
    generated: float = setting(0.0, "the fraction of noise that is synthetic, such as babble and hum", 0, 1)
    layered: float = setting(0.0, "the fraction of examples with a second, quieter noise", 0, 1)
    filter_db: float = setting(0.0, "spread in dB of a random equaliser; noise gets 1.5 times as much", 0, 20)
    narrow: float = setting(0.0, "the fraction of examples that are band-limited, as by a telephone", 0, 1)
    pauses: float = setting(0.0, "the fraction of examples whose speech is partly or wholly silenced", 0, 1)
    mutes: float = setting(0.0, "the fraction of those pauses in which the noise is silenced too", 0, 1)
    uneven: float = setting(0.0, "the fraction of examples whose speech is 10 to 45 dB louder at one end", 0, 1)

    def source_names(self, data: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
        if wanted not in ((), SOURCES):
            raise UserError("an enhancer's sources are always speech,noise; leave out model.sources")
        return SOURCES

    def survey(self, data: str, noise: tuple[str, ...], split: Split) -> tuple[Corpus, NoiseFiles]:
        """Lists and checks the files that `examples` would use, without decoding them."""
        corpus = find_speech(data, split)
        if corpus.has_mixtures and noise:
            clean, noisy = (file.path.parent for file in corpus.items[0].files)
            raise UserError(
                f"{data} already pairs clean with noisy speech, in {clean} and {noisy};"
                " drop --noise, or give --data the clean folder"
            )
        if not corpus.has_mixtures and not noise:
            raise UserError(f"{data} has no clean/ and noisy/ folders, so it is taken as clean speech; add --noise DIR")
        return corpus, self.chosen_noise(noise, split) if noise else []

    def examples(self, data: str, noise: tuple[str, ...], split: Split, form: Format, cache: Path) -> Examples:
        """Decodes one split of the folders `data` and `noise` into `cache`, for a network that takes `form`."""
        corpus, noise_files = self.survey(data, noise, split)
        files = [item.files for item in corpus.items]
        clean = {item.mixture: item.sources["speech"] for item in corpus.items if item.mixture}
        mixing = self if split == "train" else SpeechMixing(self.snrs)
        utterances = decode_groups(files, mixing.speeds, form, cache, clean)
        names = [item.name for item in corpus.items]
        timeline, clips = Timeline.of(utterances, form.segment), [clip for group in utterances for clip in group]
        if not noise:
            return Examples(PairDraw(timeline), clips, form, files, names)

        kinds = audible_clips(noise_files, mixing.speeds, form, cache)
        generated = [clip for clip in generated_noise(clips, form, cache) if clip.rms] if mixing.generated else []
        clips += [clip._replace(looped=True) for recordings in [*kinds, generated] for clip in recordings]
        draw = NoisyDraw.of(mixing, form, timeline, clips, [len(recordings) for recordings in [*kinds, generated]])
        return Examples(draw, clips, form, files + [recordings for _, recordings in noise_files], names)

    def batch_shapes(self, form: Format, size: int) -> Example:
        """Returns the shapes of a batch of `size` examples, from clean speech and noise."""
        clip = Clip(Path(), samples=1, rms=1)
        return shapes_of(NoisyDraw.of(self, form, Timeline.of([], form.segment), [clip] * 3, [1, 1]), form, size)

    def chosen_noise(self, folders: tuple[str, ...], split: Split) -> NoiseFiles:
        """The recordings of each kind of noise in `folders` that this `split` is mixed with."""
        if not self.snrs:
            raise UserError("mix.snrs is empty; give at least one SNR")
        found = find_noise(folders, split)
        for kind in {*self.kinds, *self.held_out} - set(found):
            raise unknown("noise kind", kind, found)
        trained = [kind for kind in self.kinds or found if kind not in self.held_out]
        if not trained:
            raise UserError("mix.held_out leaves no kind of noise to train on; hold out fewer")
        return [(kind, found[kind]) for kind in (trained if split == "train" else self.held_out or trained)]


def audible_clips(noise: NoiseFiles, speeds: tuple[float, ...], form: Format, cache: Path) -> list[list[Clip]]:
    """Decodes the recordings of each kind of noise, and leaves out those that are digital silence."""
    kinds = []
    for kind, files in noise:
        groups = decode_groups([[file] for file in files], speeds, form, cache)
        kinds.append([clip for (clip,) in groups if clip.rms])
        if not kinds[-1]:
            raise UserError(f"the noise {kind!r} is digital silence; remove it")
    return kinds
