"""Folders of another tool's estimates."""

import itertools
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxsep.audio.files import AudioFile, find_audio
from jaxsep.audio.spool import Spool
from jaxsep.data.corpus import common_length
from jaxsep.evaluation.systems import LoadedCase, System
from jaxsep.metrics.alignment import find_lag
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.storage import local_path
from jaxsep.tasks.cases import Case, SourceSet, StoredCase, decode
from jaxsep.tasks.plan import Plan

USUAL_STEMS = ("vocals", "drums", "bass", "guitar", "piano")  # by name, so that a copy of the mixture is not added


class FolderSystem(System):
    """Estimates laid out as `separate` writes them, NAME/SOURCE.wav, or for a lone source just NAME.wav.

    Args:
        text: The folder, as `--estimates` takes it: [label=]DIR.
        plan: The cases. An estimate that is absent is refused at once.
    """

    identity = "files"

    def __init__(self, text: str, plan: Plan) -> None:
        if not all(isinstance(case, StoredCase) for case in plan.cases):
            raise UserError("--estimates does not apply: no other tool has seen the mixtures made here; leave it out")
        label, equals, path = text.partition("=")
        if not (label and equals) or Path(text).is_dir():
            label = path = text
        self.label, self.origin, self.plan, self.root = label, path, plan, local_path(path, "--estimates")
        if not self.root.is_dir():
            raise UserError(f"{self.root} is not a folder; give --estimates the folder that holds the estimates")
        self._index: dict[str, list[Path]] = {}
        for file in find_audio(self.root):
            self._index.setdefault(_folded(file.relative_to(self.root).with_suffix("").as_posix()), []).append(file)
        # Names such as tt/a start with their split's folder, which a tool that was given tt/mix has not seen.
        tops = {case.name.partition("/")[0] for case in plan.cases}
        self._split = f"{tops.pop()}/" if len(tops) == 1 else ""
        self._files = {
            case.name: {source: self._parts(case.name, source) for source in plan.sources} for case in plan.cases
        }

    def files(self, case: Case) -> list[AudioFile]:
        return list(itertools.chain(*self._files[case.name].values()))

    def estimate(self, loaded: LoadedCase, span: slice = slice(None)) -> SourceSet:
        case, audio, scratch = loaded
        rate, mixture, parts = audio.rate, audio.mixture, self._files[case.name]
        decoded = {file: decode(file, rate, mixture.channels, scratch) for file in self.files(case)}
        lengths: list[tuple[Path | str, int]] = [(file.path, signal.length) for file, signal in decoded.items()]
        shortest, _ = common_length(lengths, rate)
        signals = {
            source: Spool.sum([decoded[file].excerpt(slice(shortest)) for file in files], scratch)
            for source, files in parts.items()
            if files
        }
        true, found = [audio.references.signals[name] for name in signals], list(signals.values())
        if self.plan.task.permutation_invariant:  # they are not matched yet, but their sum has no order
            true, found = [Spool.sum(true, scratch)], [Spool.sum(found, scratch)]
        lag = find_lag(true, found, mixture, rate)
        # A tool with a lag either keeps its input's length or changes it by that lag.
        expected = min(mixture.length, mixture.length + lag, key=lambda length: abs(length - shortest))
        _, trimmed = common_length([(f"the reference {case.name}", expected), *lengths], rate)
        length = min(mixture.length, shortest - lag)
        signals = {name: _advanced(x, lag, scratch).excerpt(slice(length)) for name, x in signals.items()}
        if self.plan.rest and not parts[self.plan.rest]:
            signals[self.plan.rest] = _remainder(mixture.excerpt(slice(length)), list(signals.values()), scratch)
        return replace(SourceSet(signals).excerpt(span), trimmed=trimmed, lag=lag)

    def _parts(self, name: str, source: str) -> list[AudioFile]:
        """The files that add up to a source. Without any, the rest is what the others leave of the mixture."""
        names, own = self.plan.stems.get(source, [source]), self._find(name, source)
        if own and source not in names:
            return [own]
        stems = [self._find(name, stem) for stem in names]
        if own or all(stems):
            if source == (self.plan.rest or "other"):  # it takes the stems that the songs lack, as a model's does
                known = {*self.plan.sources, *itertools.chain(*self.plan.stems.values())}
                stems += [self._find(name, stem) for stem in USUAL_STEMS if stem not in known]
            return list(filter(None, stems))
        if source == self.plan.rest:
            return []
        expected = self.root / self._places(name, source)[0]
        raise UserError(f"{self.root} has no estimate of {name}; expected {expected}.wav or another format")

    def _find(self, name: str, source: str) -> AudioFile | None:
        for place in self._places(name, source):
            match self._index.get(_folded(place)):
                case [path]:
                    return AudioFile(path)
                case [first, second, *_]:
                    raise UserError(f"{first} and {second} are both estimates of {name}; remove one")
        return None

    def _places(self, name: str, source: str) -> list[str]:
        folders = name, f"{name}/mixture", f"{name}.stem", f"test/{name}", name.removeprefix(self._split)
        return [name] * (len(self.plan.sources) == 1) + [f"{folder}/{source}" for folder in folders]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _advanced(signal: Spool, lag: int, scratch: Path) -> Spool:
    if lag >= 0:
        return signal.excerpt(slice(lag, None))
    delayed = Spool.of(np.zeros((-lag, signal.channels)), scratch)
    for block in signal.blocks():
        delayed.append(block)
    return delayed


def _remainder(mixture: Spool, parts: list[Spool], scratch: Path) -> Spool:
    remainder = Spool.empty(scratch, mixture.channels)
    for whole, taken in zip(mixture.blocks(), Spool.sum(parts, scratch).blocks(), strict=True):
        remainder.append(whole - taken)
    return remainder
