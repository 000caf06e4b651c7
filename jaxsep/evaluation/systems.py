"""What gets scored: the unprocessed input, separators, and folders of other tools' estimates."""

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

import numpy as np

from jaxsep.audio.files import AudioFile, find_audio
from jaxsep.audio.resample import Block
from jaxsep.data.corpus import common_length, find_corpus
from jaxsep.evaluation.cases import Case, Recording, Sources, numbered
from jaxsep.evaluation.fingerprints import code, contents, digest, stamp
from jaxsep.evaluation.plan import Plan
from jaxsep.evaluation.settings import Evaluation
from jaxsep.evaluation.spool import Spool
from jaxsep.inference.loading import ModelSpec, load
from jaxsep.inference.methods import METHODS, is_ica
from jaxsep.runtime.errors import UserError


class System(Protocol):
    label: str
    origin: str
    """What the user typed."""

    def fingerprint(self, case: Case) -> str:
        """Changes whenever the estimates would, for the same mixture."""

    def estimate(self, case: Case, recording: Recording, span: slice, scratch: Path) -> Sources:
        """The sources over `span`."""


class Input:
    """The mixture as the estimate of every source. For ICA, each sensor is one, and nothing is unmixed."""

    label, origin = "input", "the unprocessed mixture"

    def fingerprint(self, case: Case) -> str:
        return "input"

    def estimate(self, case: Case, recording: Recording, span: slice, scratch: Path) -> Sources:
        mixture = recording.mixture.excerpt(span)
        if recording.references.mixing is not None:
            return Sources(numbered(mixture[:], scratch), np.eye(mixture.channels))
        return Sources(dict.fromkeys(recording.references.signals, mixture))


class Model:
    def __init__(self, text: str) -> None:
        spec = ModelSpec.parse(text)
        self.label, self.origin = spec.label, text
        self._fingerprint = digest(
            spec.target if spec.target in METHODS else contents(spec.weights),
            sorted(spec.settings.items()),
            code("inference", "models", "classical", "ica", "layers", "dsp"),
        )
        self.separator = load(text)

    def fingerprint(self, case: Case) -> str:
        return self._fingerprint

    def estimate(self, case: Case, recording: Recording, span: slice, scratch: Path) -> Sources:
        mixture, rate, wanted = recording.mixture.excerpt(span), recording.rate, recording.references.signals
        if recording.references.mixing is not None:
            state = self.separator.fit(mixture[:], rate)
            found = np.column_stack(list(self.separator(mixture[:], rate, state=state).values()))
            return Sources(numbered(found, scratch), np.asarray(state.mixing).reshape(mixture.channels, -1))
        signals = {name: Spool.empty(scratch, mixture.channels) for name in wanted}
        for blocks in self.separator.separate_blocks(mixture.blocks, rate, mixture.channels):
            if len(wanted) > 1:
                blocks = _regrouped(blocks, wanted)
            if not signals.keys() <= blocks.keys():
                given, held = ", ".join(blocks), ", ".join(wanted)
                raise UserError(f"it gives {given}, but the data holds {held}; choose data that suits it")
            for name, signal in signals.items():
                signal.append(blocks[name])
        return Sources(signals)


def _regrouped(stems: dict[str, Block], wanted: Collection[str]) -> dict[str, Block]:
    """Adds the stems that the data does not tell apart to the one that takes the rest, under the data's name for it."""
    residual, lacking = [*stems][-1], [name for name in wanted if name not in stems]
    rest = [residual] * (residual in wanted) + lacking
    if len(rest) != 1:
        return stems
    kept = {name: stems[name] for name in wanted if name != rest[0]}
    return kept | {rest[0]: np.sum([x for name, x in stems.items() if name not in kept], axis=0)}


class Folder:
    """Estimates laid out as `separate` writes them, NAME/SOURCE.wav, or for speech just NAME.wav."""

    def __init__(self, text: str, plan: Plan) -> None:
        label, equals, path = text.partition("=")
        if not (label and equals) or Path(text).is_dir():
            label = path = text
        self.label, self.origin, root = label, text, Path(path).expanduser()
        if not root.is_dir():
            raise UserError(f"{root} is not a folder; give --estimates the folder that holds the estimates")
        index: dict[str, list[Path]] = {}
        for file in find_audio(root):
            index.setdefault(_folded(file.relative_to(root).with_suffix("").as_posix()), []).append(file)
        self.files = {
            case.name: {source: _find(index, root, case.name, source) for source in plan.sources} for case in plan.cases
        }

    def fingerprint(self, case: Case) -> str:
        return digest([stamp(file) for file in self.files[case.name].values()])

    def estimate(self, case: Case, recording: Recording, span: slice, scratch: Path) -> Sources:
        files, rate, mixture = self.files[case.name], recording.rate, recording.mixture
        signals = {name: Spool.decode(file, rate, mixture.channels, scratch) for name, file in files.items()}
        lengths = [(files[name].path, signal.length) for name, signal in signals.items()]
        length, trimmed = common_length([(f"the reference {case.name}", mixture.length), *lengths], rate)
        return Sources(signals, trimmed=trimmed).excerpt(slice(length)).excerpt(span)


def wants_ica(settings: Evaluation) -> bool:
    """Whether the models are ICA methods, which need several sensors and so get mixtures of their own."""
    kinds = {text: is_ica(ModelSpec.parse(text).target) for text in settings.model}
    if len(set(kinds.values())) > 1:
        ica, other = max(kinds, key=kinds.__getitem__), min(kinds, key=kinds.__getitem__)
        raise UserError(f"{ica} is an ICA method and {other} is not; evaluate them separately")
    return any(kinds.values())


def coarsest_sources(settings: Evaluation) -> tuple[str, ...]:
    """The sources of a music model that tells fewer stems apart than the data does, such as vocals and backing."""
    specs = [spec for spec in map(ModelSpec.parse, settings.model) if spec.target not in METHODS]
    if not specs or settings.noise:
        return ()
    from jaxsep.inference.weights import read_weights  # Flax is slow to import

    fewest = min((read_weights(spec.weights)[1].sources for spec in specs), key=len)
    stems = find_corpus(settings.data, settings.split).items[0].sources
    return fewest if len(fewest) < len(stems) and stems.keys() >= set(fewest[:-1]) else ()


def find_systems(settings: Evaluation, plan: Plan) -> list[System]:
    folders = [Folder(text, plan) for text in settings.estimates]
    systems: list[System] = [Input(), *map(Model, settings.model), *folders]
    labels = [system.label for system in systems]
    for label in labels:
        if labels.count(label) > 1:
            raise UserError(f"two systems are called {label!r}; tell them apart with label=MODEL")
    return systems


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find(index: dict[str, list[Path]], root: Path, name: str, source: str) -> AudioFile:
    places = [f"{folder}/{source}" for folder in (name, f"{name}/mixture", f"{name}.stem", f"test/{name}")]
    if source == "speech":
        places.insert(0, name)
    for place in places:
        match index.get(_folded(place)):
            case [path]:
                return AudioFile(path)
            case [first, second, *_]:
                raise UserError(f"{first} and {second} are both estimates of {name}; remove one")
    raise UserError(f"{root} has no estimate of {name}; expected {root / places[0]}.wav or another format")
