"""The weights in the package."""

import itertools

import numpy as np
import pytest
import soxr

import jaxsep
from jaxsep.audio.files import AudioFile, find_audio
from jaxsep.data import synthetic
from jaxsep.inference.shipped import SHIPPED_CONFIG, SHIPPED_WEIGHTS
from jaxsep.inference.weights import read_weights
from jaxsep.metrics import si_sdr
from jaxsep.training.config import Config
from jaxsep.training.settings_file import read_settings


@pytest.fixture(scope="module")
def enhance():
    separator = jaxsep.load()
    return lambda audio, rate=16000: separator(audio, rate)["speech"]


@pytest.fixture(scope="module")
def clean(recordings):
    return AudioFile(find_audio(recordings / "speech" / "train")[0]).read()[:80_000, 0]


@pytest.fixture(scope="module")
def noisy(clean):
    return clean + synthetic.at_level(synthetic.noises(0, 5, 16000)["white"], clean.std() / 2)


def test_they_are_small_and_come_with_their_config():
    assert SHIPPED_WEIGHTS.stat().st_size < 2e6
    changes = read_settings(SHIPPED_CONFIG)
    assert Config.resolve(changes.pop("model"), None, changes).model == read_weights(SHIPPED_WEIGHTS).model


def test_they_beat_logmmse_and_spare_clean_speech(enhance, clean, noisy):
    assert si_sdr(clean, enhance(noisy)) > si_sdr(clean, jaxsep.load("logmmse")(noisy, 16000)["speech"]) + 1
    assert si_sdr(clean, enhance(clean)) > 20


def test_a_talker_40_db_below_another_comes_out_no_worse_than_they_went_in(enhance, recordings):
    files = [AudioFile(path).read()[:128_000, 0] for path in find_audio(recordings / "speech" / "train")[:9]]
    voices = [synthetic.at_level(voice, 0.04) for voice in files if len(voice) == 128_000]
    turn, noise = np.arange(128_000) // 32_000 % 2 == 1, synthetic.noises(0, 8, 16000)["pink"]
    gains = []
    for loud, quiet in itertools.pairwise(voices):
        both = np.where(turn, 0.01 * quiet, loud)
        noisy = both + synthetic.at_level(noise, 4e-5)
        gains.append(si_sdr(both[turn], enhance(noisy)[turn]) - si_sdr(both[turn], noisy[turn]))
    assert gains[0] > 0 and np.mean(gains) > 0


def test_noise_alone_is_removed(enhance):
    noise = synthetic.noises(1, 5, 16000)["pink"]
    assert enhance(noise).std() < noise.std() / 10


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 192_000, 384_000])
def test_any_rate_gives_much_the_same_speech(enhance, noisy, rate):
    at_rate, usual = enhance(soxr.resample(noisy, 16000, rate), rate), enhance(noisy)
    assert si_sdr(soxr.resample(usual, 16000, 8000), soxr.resample(at_rate, rate, 8000)) > 15


def test_speech_keeps_its_top_octaves(enhance, clean):
    band_limited = soxr.resample(clean, 16000, 48000)
    # Mirrored about 8 kHz, the speech's fricatives get a top that comes and goes with them.
    top = np.diff(band_limited, 2, prepend=[0, 0]) * np.cos(2 * np.pi * 16000 / 48000 * np.arange(len(band_limited)))
    wide = band_limited + top
    above = [np.linalg.norm(np.fft.rfft(x)[5 * 8500 : 5 * 10_000]) for x in (enhance(wide, 48000), wide)]
    assert above[0] > 0.7 * above[1]


def test_an_offset_and_other_channels_change_nothing(enhance, noisy):
    alone = enhance(noisy)
    surround = enhance(np.stack([noisy + 0.3, 0 * noisy, noisy, noisy[::-1], 100 * noisy, -noisy], 1))
    for channel, gain in ((0, 1), (1, 0), (2, 1), (4, 100), (5, -1)):
        np.testing.assert_allclose(surround[:, channel], gain * alone, atol=1e-4 * abs(gain))


def test_a_folder_named_like_the_model_does_not_hide_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "compact").mkdir()
    assert list(jaxsep.load("compact")(np.ones(10), 16000)) == ["speech", "noise"]
