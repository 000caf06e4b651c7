import jax
import numpy as np
import pytest
import soundfile

from jaxsep import UserError
from jaxsep.data.augmentation import OCTAVES, POINTS, random_bandpass, random_filters
from jaxsep.data.cache import Format
from jaxsep.data.examples import Example, mix
from jaxsep.data.music import MusicMixing
from jaxsep.data.rng import Rng
from jaxsep.data.speech import SpeechMixing
from jaxsep.data.streaming import Reader
from jaxsep.runtime.devices import data_mesh

SPEECH = Format(("speech", "noise"), 16000, 1, 48000)


def write(path, audio, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, "FLOAT")
    return path


def batch_of(examples, size):
    return Reader(examples, size, 0, jax.NamedSharding(data_mesh(1), jax.P())).read(0)


def sources_of(examples, size=16):
    return np.asarray(jax.jit(mix)(batch_of(examples, size)))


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


def test_a_whole_number_is_its_words_share_of_the_limit():
    limits, key = np.geomspace(1, 2**31 - 1, 150).astype(np.int32), jax.random.key(0)
    words, numbers = jax.jit(lambda: (Rng(key).bits(150), Rng(key).randint(limits, 150)))()
    np.testing.assert_array_equal(numbers, np.asarray(words, np.int64) * limits >> 32)


def test_every_place_is_drawn_and_a_song_as_often_as_it_is_long(tmp_path):
    for song, (first, length) in enumerate([(0, 110), (1000, 330), (0, 110)]):
        for stem in ("vocals", "other"):
            write(tmp_path / f"song{song}" / f"{stem}.wav", first + np.arange(length, dtype=float))
    form = Format(("vocals", "other"), 8000, 1, 100)
    starts = sources_of(MusicMixing().examples(str(tmp_path), (), "test", form, tmp_path / ".cache"), 4000)[:, 0, 0, 0]
    assert set(starts) == {*range(11), *range(1000, 1231)}
    assert (starts >= 1000).mean() == pytest.approx(0.6, abs=0.03)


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
    assert len(weighted.draw.kinds) == 3 + 1  # and the generated kind
    with pytest.raises(UserError, match="no kind of noise to train on"):
        SpeechMixing(held_out=("down", "up")).examples(*folders, "train", SPEECH, tmp_path / ".cache")


@pytest.mark.parametrize("samples", [4096, 3001])
def test_a_filter_has_its_response_and_keeps_the_level(samples):
    rng = np.random.default_rng(0)
    crops, response = rng.standard_normal((1, 1, samples, 1)).astype(np.float16), 10 ** rng.uniform(-0.5, 0.5, POINTS)
    filtered = np.asarray(jax.jit(mix)(Example(crops, np.ones((1, 1, 1)), responses=response[None, None])))
    found = abs(np.fft.rfft(filtered.ravel()) / np.fft.rfft(crops.ravel().astype(float)))
    expected = np.interp(np.fft.rfftfreq(samples), np.linspace(0, 0.5, len(response)), response)
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), rtol=1e-3)
    assert filtered.std() == pytest.approx(crops.std(dtype=float), rel=0.02)


def test_filters_and_lines_have_their_stated_spread():
    def draw(key):
        rng = Rng(key)
        return random_filters(np.array([4.0]), rng)[0], random_bandpass(16000, rng)

    filters, lines = jax.device_get(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 4000)))
    at_knots = 20 * np.log10(filters[:, OCTAVES % 1 == 0])
    np.testing.assert_allclose(at_knots.std(0), 4 * np.hypot(1, 0.3 * (np.arange(9) - 4)), rtol=0.05)
    np.testing.assert_allclose(at_knots.mean(0), 0, atol=0.4)
    hertz = np.linspace(0, 8000, POINTS)
    assert (lines[:, hertz == 4000] == 0).mean() == pytest.approx(0.5, abs=0.03) == (lines[:, 1] < 0.5).mean()


def test_each_kind_of_noise_counts_equally_beside_the_generated_share(tmp_path):
    write(tmp_path / "speech" / "a.wav", np.ones(1000))
    for name, level in {"up/1": 1.0, "up/2": 2.0, "up/3": 3.0, "down/1": -1.0}.items():
        write(tmp_path / "noise" / f"{name}.wav", np.full(30, level))
    folders, form = (str(tmp_path / "speech"), (str(tmp_path / "noise"),)), Format(("speech", "noise"), 8000, 1, 256)
    noise = sources_of(SpeechMixing((0,), generated=0.4).examples(*folders, "train", form, tmp_path / ".c"), 2000)[:, 1]
    assert [np.isclose(noise, level).all((1, 2)).mean() for level in (1, -1)] == pytest.approx([0.3, 0.3], abs=0.04)


def test_a_second_noise_is_quieter_and_leaves_the_snr(tmp_path):
    for folder in ("speech", "noise"):
        write(tmp_path / folder / "a.wav", np.ones(300), 16000)
    folders, form = (str(tmp_path / "speech"), (str(tmp_path / "noise"),)), SPEECH._replace(segment=256)
    examples = SpeechMixing((20,), layered=0.6).examples(*folders, "train", form, tmp_path / ".cache")
    first, second = np.asarray(batch_of(examples, 2000).gains)[:, 1, 1:].T
    np.testing.assert_allclose(np.hypot(first, second), 0.1, rtol=1e-5)
    assert (second > 0).mean() == pytest.approx(0.6, abs=0.04)
    quartiles = np.quantile(20 * np.log10(second[second > 0] / first[second > 0]), [0, 0.5, 1])
    np.testing.assert_allclose(quartiles, [-15, -7.5, 0], atol=0.7)


def test_validation_hears_the_speech_and_the_noise_as_they_were_recorded(tmp_path):
    for folder in ("speech", "noise"):
        write(tmp_path / folder / "a.wav", np.ones(300), 16000)
    folders, form = (str(tmp_path / "speech"), (str(tmp_path / "noise"),)), SPEECH._replace(segment=256)
    mixing = SpeechMixing((0,), generated=0.6, layered=0.6, filter_db=4, narrow=0.5, pauses=0.4)
    assert (sources_of(mixing.examples(*folders, "valid", form, tmp_path / ".cache")) == 1).all()


def test_varied_examples_keep_their_snr_and_do_not_depend_on_the_cache(speech, tmp_path):
    mixing = SpeechMixing((10,), speeds=(0.9, 1.1), generated=0.7, layered=0.5, filter_db=4, narrow=0.3)
    folders = str(speech / "speech"), (str(speech / "noise"),)
    first, second = (sources_of(mixing.examples(*folders, "train", SPEECH, tmp_path / name), 64) for name in "ab")
    np.testing.assert_array_equal(first, second)
    power = np.square(first).sum((2, 3))
    assert np.median(10 * np.log10(power[:, 0] / power[:, 1])) == pytest.approx(10, abs=1)


def steady_sources(mixing, root):
    """The speech and the noise of 400 examples, from recordings that are 1 throughout."""
    for folder in ("speech", "noise"):
        write(root / folder / "a.wav", np.ones(50_000), 16000)
    folders, form = (str(root / "speech"), (str(root / "noise"),)), SPEECH._replace(segment=4000)
    return sources_of(mixing.examples(*folders, "train", form, root / ".cache"), 400)[..., 0].swapaxes(0, 1)


def test_uneven_speech_is_louder_at_one_end_and_mutes_silence_the_noise_too(tmp_path):
    speech, noise = steady_sources(SpeechMixing((0,), pauses=0.5, mutes=0.4, uneven=0.3), tmp_path)
    paused, muted, louder = (speech == 0).any(1), (noise == 0).any(1), speech.max(1) > 1
    assert [paused.mean(), muted.mean(), louder.mean()] == pytest.approx([0.5, 0.2, 0.3], abs=0.07)
    np.testing.assert_array_equal(speech[muted], noise[muted])
    np.testing.assert_allclose(np.quantile(20 * np.log10(speech[louder].max(1)), [0, 1]), [10, 45], atol=2)
    assert np.median(speech[louder].min(1)) == 1 and (noise[louder] == 1).all()  # the SNR is the quiet part's


def test_pauses_silence_one_end_of_their_share_of_the_speech(tmp_path):
    speech, _ = steady_sources(SpeechMixing(pauses=0.5), tmp_path)
    assert (speech[:, [0, -1]] == 0).mean(0) == pytest.approx([0.27, 0.27], abs=0.07)
    assert abs(np.diff(speech)).max() < 0.01  # no click
