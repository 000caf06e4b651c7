"""Training examples from songs with stems."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxsep.data.cache import Format
from jaxsep.data.corpus import Corpus, find_corpus, stem_owners
from jaxsep.data.examples import Example, Examples, Recordings
from jaxsep.data.splits import Split
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.settings import setting


@dataclass(frozen=True)
class MusicMixing:
    """The `--mix.*` settings of the music models. Validation examples are never augmented."""

    remix: float = setting(0.5, "the share of examples whose stems come from different songs and places", 0, 1)
    gain_db: float = setting(4.0, "each stem's gain is drawn within ± this", 0, 40)
    flip: bool = setting(True, "draw each stem's sign and channel order")
    speeds: tuple[float, ...] = setting((1.0,), "playing speeds to draw from; each is cached apart", 0.5, 2)

    def source_names(self, data: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
        """The sources in the network's order: "other" comes last, to take the residual."""
        stems = sorted(find_corpus(data, "train", "music").items[0].sources)
        names = sorted([name.lower() for name in wanted] or stems, key=lambda name: name == "other")
        stem_owners(stems, names)  # refuses a name that the songs lack
        return tuple(names)

    def survey(self, data: str, noise: tuple[str, ...], split: Split) -> Corpus:
        """Lists and checks what `examples` would decode."""
        if noise:
            raise UserError("--noise is for the speech models; leave it out")
        return find_corpus(data, split, "music")

    def examples(self, data: str, noise: tuple[str, ...], split: Split, form: Format, cache: Path) -> Examples:
        items, augment = self.survey(data, noise, split).items, split == "train"
        stems = sorted(items[0].sources)
        files = [[item.sources[stem] for stem in stems] for item in items]
        songs = Recordings(files, self.speeds if augment else (), form, cache)
        owners = [form.sources.index(source) for source in stem_owners(stems, form.sources).values()]
        membership = np.eye(len(form.sources), dtype=np.float32)[:, owners]

        def draw(rng: np.random.Generator) -> Example:
            remixed = augment and rng.random() < self.remix
            places = [songs.place(rng) for _ in stems] if remixed else [songs.place(rng)] * len(stems)
            crops = np.zeros((len(stems), form.segment, form.channels), np.float16)
            for index, (song, start) in enumerate(places):
                song[index].read_into(crops[index], start)
            negated, swapped = (rng.random((2, len(stems))) < 0.5) & (augment and self.flip)
            gains = 10 ** (augment * self.gain_db * rng.uniform(-1, 1, len(stems)) / 20) * np.where(negated, -1, 1)
            return Example(crops, membership * gains.astype(np.float32), swapped)

        return Examples(draw, [(item.name, song[0].samples) for item, song in zip(items, songs.groups, strict=False)])
