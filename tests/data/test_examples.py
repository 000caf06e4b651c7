import numpy as np
import pytest
import soundfile

from jaxsep import UserError
from jaxsep.audio.files import AudioFile
from jaxsep.data.cache import Format, decode_all
from jaxsep.data.examples import Example, mix
from jaxsep.data.music import MusicMixing
from jaxsep.data.speech import SpeechMixing
from jaxsep.data.variation import random_filter

SPEECH = Format(("speech", "noise"), 16000, 1, 48000)


def write(path, audio, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, "FLOAT")
    return path


def sources_of(examples, size=16):
    return np.asarray(mix(next(examples.batches(size, seed=0))))


def test_the_cache_decodes_once_and_notices_a_changed_file(tmp_path):
    def cached(level):
        file = AudioFile(tmp_path / "a.wav")
        clip, crop = decode_all([file], 8000, 2, tmp_path / "cache")[file], np.zeros((150, 2), np.float16)
        assert clip.read_into(crop, 20) == 80
        assert clip.rms == pytest.approx(level) and np.allclose(crop[:80], level, rtol=1e-3) and not crop[80:].any()
        return clip.entry.stat().st_ino, clip.entry

    write(tmp_path / "a.wav", np.full(100, 0.001))
    assert cached(0.001) == cached(0.001)
    write(tmp_path / "a.wav", np.full(100, 3.0))
    cached(3.0)


def test_mono_silent_and_resampled_stems_line_up_and_spare_stems_join_the_last(tmp_path):
    tone = lambda rate: np.sin(2 * np.pi * 100 * np.arange(rate) / rate)  # noqa: E731
    write(tmp_path / "song" / "Vocals.WAV", tone(8000))
    write(tmp_path / "song" / "drums.wav", np.outer(tone(44100), [2, 3])[:-50], 44100)
    write(tmp_path / "song" / "bass.wav", np.zeros(8000))
    names = MusicMixing().source_names(str(tmp_path), ("vocals", "backing"))
    examples = MusicMixing().examples(str(tmp_path), (), "valid", Format(names, 8000, 2, 1000), tmp_path / ".cache")
    vocals, backing = sources_of(examples).swapaxes(0, 1)
    np.testing.assert_allclose(backing[:, 100:-100], vocals[:, 100:-100] * [2, 3], atol=0.02)

    write(tmp_path / "song" / "bass.wav", np.zeros(4000))
    with pytest.raises(UserError, match=r"bass.wav lasts 0.50 s"):
        MusicMixing().examples(str(tmp_path), (), "valid", Format(names, 8000, 2, 1000), tmp_path / ".cache")


def test_training_remixes_songs_and_draws_gains_signs_and_sides(tmp_path):
    for song in range(8):
        for stem in ("vocals", "other"):
            write(tmp_path / f"song{song}" / f"{stem}.wav", np.full((500, 2), [1.0, 2 + song]))
    form = Format(("vocals", "other"), 8000, 2, 100)
    sides = sources_of(MusicMixing(0.5, 6).examples(str(tmp_path), (), "train", form, tmp_path / ".cache"), 400)[
        :, :, 0
    ]
    gain, song = abs(sides).min(2), (abs(sides).max(2) / abs(sides).min(2)).round()
    assert 0.5 < gain.min() < 0.55 and 1.9 < gain.max() < 2
    assert (song[:, 0] != song[:, 1]).mean() == pytest.approx(0.5 * 5 / 6, abs=0.08)
    assert (sides < 0).mean() == pytest.approx(0.5, abs=0.08) == abs(sides).argmax(2).mean()


def test_a_batch_depends_only_on_the_seed_and_its_number(songs, tmp_path):
    form = Format(("bass", "drums", "vocals", "other"), 8000, 2, 100)
    examples = MusicMixing().examples(str(songs), (), "train", form, tmp_path)
    unbroken = list(examples.batches(4, 0, stop=6))
    np.testing.assert_equal(next(examples.batches(4, 0, start=5)), unbroken[5])
    assert (next(examples.batches(4, 1)).crops != unbroken[0].crops).any()


def test_noise_is_added_at_the_drawn_snr(speech, tmp_path):
    folders = str(speech / "speech"), (str(speech / "noise"),)
    power = np.square(sources_of(SpeechMixing((-3, 12), ("white",)).examples(*folders, "train", SPEECH, tmp_path))).sum(
        (2, 3)
    )
    assert set((10 * np.log10(power[:, 0] / power[:, 1])).round()) == {-3, 12}
    with pytest.raises(UserError, match="did you mean 'white'"):
        SpeechMixing(kinds=("whit",)).examples(*folders, "train", SPEECH, tmp_path)


def test_a_pair_gives_the_speech_and_the_difference(tmp_path):
    write(tmp_path / "clean" / "a.wav", np.full(48000, 0.25), 16000)
    write(tmp_path / "noisy" / "a.wav", np.full(48010, 1.0), 16000)
    sources = sources_of(SpeechMixing().examples(str(tmp_path), (), "train", SPEECH, tmp_path / ".cache"), 2)
    assert (sources[:, 0] == 0.25).all() and (sources[:, 1] == 0.75).all()


def test_held_out_noise_is_only_validated_on(tmp_path):
    write(tmp_path / "speech" / "a.wav", np.ones(50_000), 16000)
    for kind, level in {"up": 1.0, "down": -1.0}.items():
        write(tmp_path / "noise" / f"{kind}.wav", np.full(1000, level), 16000)
    mixing, folders = (
        SpeechMixing(held_out=("down",), layered=1),
        (str(tmp_path / "speech"), (str(tmp_path / "noise"),)),
    )
    for split, sign in {"train": 1, "valid": -1}.items():
        assert (sign * sources_of(mixing.examples(*folders, split, SPEECH, tmp_path / ".cache"))[:, 1] > 0).all()
    weighted = SpeechMixing(kinds=("up", "up", "down")).examples(*folders, "train", SPEECH, tmp_path / ".cache")
    assert len(weighted.noise) == 3
    with pytest.raises(UserError, match="no kind of noise to train on"):
        SpeechMixing(held_out=("down", "up")).examples(*folders, "train", SPEECH, tmp_path / ".cache")


@pytest.mark.parametrize("samples", [4096, 3001])
def test_a_filter_has_its_response_and_keeps_the_level(samples):
    rng = np.random.default_rng(0)
    crops, response = rng.standard_normal((1, 1, samples, 1)).astype(np.float16), random_filter(6, rng)
    filtered = np.asarray(mix(Example(crops, np.ones((1, 1, 1)), np.zeros((1, 1), bool), response[None, None])))
    found = abs(np.fft.rfft(filtered.ravel()) / np.fft.rfft(crops.ravel().astype(float)))
    expected = np.interp(np.fft.rfftfreq(samples), np.linspace(0, 0.5, len(response)), response)
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), rtol=1e-3)
    assert filtered.std() == pytest.approx(crops.std(dtype=float), rel=0.02)


def test_varied_examples_keep_their_snr_and_do_not_depend_on_the_cache(speech, tmp_path):
    mixing = SpeechMixing((10,), speeds=(0.9, 1.1), generated=0.7, layered=0.5, filter_db=4, narrow=0.3)
    folders = str(speech / "speech"), (str(speech / "noise"),)
    first, second = (sources_of(mixing.examples(*folders, "train", SPEECH, tmp_path / name), 64) for name in "ab")
    np.testing.assert_array_equal(first, second)
    power = np.square(first).sum((2, 3))
    assert np.median(10 * np.log10(power[:, 0] / power[:, 1])) == pytest.approx(10, abs=1)


def test_pauses_silence_one_end_of_their_share_of_the_speech(tmp_path):
    for folder in ("speech", "noise"):
        write(tmp_path / folder / "a.wav", np.ones(50_000), 16000)
    folders, form = (str(tmp_path / "speech"), (str(tmp_path / "noise"),)), SPEECH._replace(segment=4000)
    speech = sources_of(SpeechMixing(pauses=0.5).examples(*folders, "train", form, tmp_path / ".cache"), 400)[
        :, 0, :, 0
    ]
    assert (speech[:, [0, -1]] == 0).mean(0) == pytest.approx([0.27, 0.27], abs=0.07)
    assert abs(np.diff(speech)).max() < 0.01  # no click
