"""Builds the speech and the noise that the shipped enhancer is trained on. It needs the `rooms` extra.

SOURCES is a folder that holds these public collections. The model card gives their credits and terms.

    LibriSpeech/                train-clean-100, from openslr.org/12
    dataset-voice-kathleen/     github.com/rhasspy/dataset-voice-kathleen at c51cb97
    dataset-voice-kerstin/      github.com/rhasspy/dataset-voice-kerstin at f731271
    dataset-voice-nathalie/     github.com/rhasspy/dataset-voice-nathalie at 3b3e91f
    AudioMNIST/                 github.com/soerenab/AudioMNIST at 630d7da
    ESC-50/                     github.com/karolpiczak/ESC-50 at 33c8ce9
    blanket/                    github.com/rafaelmardojai/blanket at 88127f2
    festvox-ru/                 Debian's package 0.5+dfsg-6, unpacked by `dpkg -x`
    sonic-pi-samples/           Debian's package 3.2.2~repack-8, likewise
"""

import argparse
import csv
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from jaxsep.audio.resample import resample
from jaxsep.data.rooms import simulate_room
from jaxsep.data.synthetic import Waveform, at_level

RATE = 16000
MIN_RANGE_DB = 33  # from a clip's mean power down to that of its pauses
CLIP_SECONDS = 12
VOICES = {
    "kathleen": "dataset-voice-kathleen/data/*.wav",
    "kerstin": "dataset-voice-kerstin/verified/*.flac",
    "nathalie": "dataset-voice-nathalie/verified/*.flac",
    "russian": "festvox-ru/**/wav/*.wav",
}
CLIPS_PER_VOICE = 40  # more would let these four outweigh all the other speakers
RT60S = 0.15, 0.7
BLANKET = "birds", "boat", "city", "rain", "storm", "train", "wind"  # under CC0 or CC BY, and not of a held-out kind
# The Freesound recordings that docs/results.md tests on.
TEST_RECORDINGS = {
    17742, 22694, 29561, 42139, 47250, 61252, 68630, 85362, 104958, 110389, 117271, 140774, 143933, 144028, 151081,
    157611, 177957, 180256, 181071, 181286, 182368, 187710, 191687, 198965, 203128, 231762,
}  # fmt: skip


def read(path: Path) -> Waveform:
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return resample(audio[:, 0], rate, RATE)


def without_rumble(speech: Waveform) -> Waveform:
    return signal.sosfilt(signal.butter(4, 50, "highpass", fs=RATE, output="sos"), speech)


def range_db(speech: Waveform) -> float:
    """How far the quietest twentieth of the frames lies below the mean power."""
    frames = np.square(without_rumble(speech)[: len(speech) // 512 * 512]).reshape(-1, 512).mean(1)
    return 10 * np.log10(frames.mean() / (np.quantile(frames, 0.05) + 1e-20))


def cleanest(paths: Iterable[Path], clips: int) -> Iterator[Waveform]:
    """Joins one speaker's cleanest utterances into at most so many clips. The noisy ones are never used."""
    utterances = sorted(map(read, sorted(paths)), key=range_db, reverse=True)
    clean = (at_level(utterance, 0.05) for utterance in utterances if range_db(utterance) >= MIN_RANGE_DB)
    for _ in range(clips):
        clip = np.zeros(0)
        while len(clip) < CLIP_SECONDS * RATE and (utterance := next(clean, None)) is not None:
            clip = np.append(clip, utterance)
        if len(clip) >= CLIP_SECONDS * RATE / 2:
            yield clip


def speech_clips(sources: Path) -> Iterator[tuple[str, Waveform]]:
    """Each clip of dry speech, named SPEAKER/NUMBER."""
    # Reversed, so that each reader keeps their first utterance.
    readers = {path.name.split("-")[0]: path for path in sorted(sources.glob("LibriSpeech/**/*.flac"), reverse=True)}
    # These are neither picked nor filtered. A network that never hears a faint floor or rumble alters clean speech.
    speakers: dict[str, Iterable[Waveform]] = {f"ls{reader}": [read(path)] for reader, path in readers.items()}
    speakers |= {name: cleanest(sources.glob(pattern), CLIPS_PER_VOICE) for name, pattern in VOICES.items()}
    speakers |= {f"digits{path.name}": cleanest(path.glob("*_?.wav"), 1) for path in sources.glob("AudioMNIST/data/??")}
    for speaker, clips in speakers.items():
        yield from ((f"{speaker}/{number}", clip) for number, clip in enumerate(clips))


def noise_files(sources: Path) -> Iterator[tuple[str, Path]]:
    """Each recording of noise, with its kind."""
    with (sources / "ESC-50/meta/esc50.csv").open() as table:
        for row in csv.DictReader(table):
            # Only ESC-10 is under CC BY, and a sneeze may be the talker's own.
            if row["esc10"] == "True" and row["category"] != "sneezing" and int(row["src_file"]) not in TEST_RECORDINGS:
                yield row["category"], sources / "ESC-50/audio" / row["filename"]
    yield from ((kind, sources / f"blanket/data/resources/sounds/{kind}.ogg") for kind in BLANKET)
    yield from (("music", path) for kind in ("loop", "guit") for path in sources.glob(f"sonic-pi-*/**/{kind}_*.flac"))


def write(path: Path, audio: Waveform) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio * (0.5 / abs(audio).max()), RATE, "PCM_24")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, metavar="SOURCES")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder, for speech/ and noise/")
    arguments = parser.parse_args()
    needed = "LibriSpeech", "AudioMNIST", "ESC-50", "blanket", "sonic-pi-samples", *VOICES.values()
    if missing := [name for name in needed if not any(arguments.sources.glob(name))]:
        parser.error(f"{arguments.sources} has no {', '.join(missing)}; see --help")
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists; name a new folder")

    for name, clip in speech_clips(arguments.sources):
        write(arguments.out / f"speech/train/{name}.flac", clip)
        random = np.random.default_rng(seed := zlib.crc32(name.encode()))
        if random.random() < 1 / 3:  # the echo is part of the target, so the network learns to keep it
            heard = simulate_room(clip[:, None], RATE, random.uniform(*RT60S), microphones=1, seed=seed)
            write(arguments.out / f"speech/train/{name}-room.flac", without_rumble(heard[0, :, 0]))
    for kind, path in noise_files(arguments.sources):
        write(arguments.out / f"noise/train/{kind}/{path.stem}.flac", read(path))


if __name__ == "__main__":
    main()
