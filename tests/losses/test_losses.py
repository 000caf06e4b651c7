import itertools

import jax
import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pesq import pesq
from scipy.optimize import linear_sum_assignment
from scipy.stats import spearmanr

from jaxsep import Model, UserError, losses, metrics
from jaxsep.audio.files import AudioFile, find_audio
from jaxsep.data import synthetic
from jaxsep.losses.combining import at_true_level

PLAIN = ["mae", "mse", "sdr", "si_sdr", "multi_resolution_stft", "compressed", "disturbance", "mask"]


def signals(seed=0, shape=(2, 3, 1500, 2)):
    """An estimate and a target."""
    target, error = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
    return target + 0.3 * error + 0.1, target


def test_the_waveform_losses_follow_their_formulas():
    estimate, target = signals()
    error, power = estimate - target, np.square(target.sum(1)).mean((1, 2))[:, None]
    np.testing.assert_allclose(losses.mae(estimate, target), abs(error).mean((1, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(losses.mse(estimate, target), np.square(error).mean((1, 2, 3)), rtol=1e-5)
    in_db = 10 * np.log10(np.square(error).mean((2, 3)) / power + 0.01)
    np.testing.assert_allclose(losses.sdr(estimate, target, floor=0.01), in_db.mean(1), rtol=1e-5)


def test_si_sdr_is_the_negative_of_the_metric_at_any_scale():
    estimate, target = signals(shape=(2, 3, 1500, 1))
    estimate, target = (x - x.mean(2, keepdims=True) for x in (estimate, target))
    scores = [
        [metrics.si_sdr(t[:, 0], e[:, 0]) for e, t in zip(*pair, strict=True)]
        for pair in zip(estimate, target, strict=True)
    ]
    np.testing.assert_allclose(losses.si_sdr(-7 * estimate + 1, target), -np.mean(scores, 1), atol=1e-3)


def test_the_stft_loss_agrees_with_librosas_spectra():
    estimate, target = signals(shape=(1, 1, 3000, 1))
    expected = []
    for size in (128, 512):
        ours, theirs = (abs(librosa.stft(x.ravel(), n_fft=size, hop_length=size // 4)) for x in (estimate, target))
        expected.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) + abs(np.log(ours / theirs)).mean())
    found = losses.multi_resolution_stft(estimate, target, fft_sizes=(128, 512))
    assert found.item() == pytest.approx(np.mean(expected), rel=2e-3)


def test_the_disturbance_ranks_noisy_speech_as_pesq_does(recordings):
    clean = AudioFile(find_audio(recordings / "speech" / "train")[0]).read()[:48_000, 0]
    noises = [synthetic.at_level(noise, clean.std()) for noise in synthetic.noises(0, 3, 16000).values()]
    noisy = np.float32([clean + noise * 10 ** (-snr / 20) for noise in noises for snr in (10, 20, 35)])
    values = jax.jit(losses.disturbance)(noisy[:, None, :, None], np.tile(clean[:, None], (len(noisy), 1, 1, 1)))
    assert spearmanr(values, [pesq(16000, clean, each, "wb") for each in noisy]).statistic < -0.9


@pytest.mark.parametrize("rate", [8000, 44100])
def test_the_disturbance_is_the_same_at_any_level_and_nothing_for_the_target(rate):
    estimate, target = signals(shape=(1, 1, 1500, 1))
    loss = jax.jit(lambda e, t: losses.disturbance(e, t, model=Model(rate=rate)))
    np.testing.assert_allclose(loss(1e-3 * estimate, 1e-3 * target), loss(estimate, target), rtol=1e-3)
    assert loss(target, target) < 0.01 * loss(estimate, target)


@pytest.mark.parametrize("name", PLAIN)
def test_each_example_has_its_own_value_and_silence_a_finite_gradient(name):
    estimate, target = signals(shape=(4, 2, 600, 1))
    target[1:3], estimate[2] = target[0] * [[[1]], [[0]]], 0
    estimate[1], target[3], estimate[3] = target[1], 0, 0  # a perfect estimate, a silent one, and silence throughout
    loss = getattr(losses, name)
    both = jax.jit(lambda e, t: (loss(e, t), jax.grad(lambda e: loss(e, t).sum())(e)))
    values, gradient = both(estimate, target)
    assert values.shape == (4,) and np.isfinite(values).all() and np.isfinite(gradient).all()
    assert values[1] < values[2]
    np.testing.assert_allclose(both(estimate[::-1], target[::-1])[0], values[::-1], rtol=1e-4, atol=1e-6)


@given(st.integers(0, 1000))
def test_the_best_order_is_the_optimal_assignment(seed):
    estimate, target = np.random.default_rng(seed).standard_normal((2, 2, 4, 8, 1), np.float32)
    costs = abs(estimate[:, :, None] - target[:, None]).mean((3, 4))
    best = [cost[linear_sum_assignment(cost)].mean() for cost in costs]
    np.testing.assert_allclose(losses.permutation_invariant(losses.mae)(estimate, target), best, rtol=1e-5)


def test_a_permutation_invariant_loss_has_the_value_and_gradient_of_the_true_order():
    estimate, target = signals(shape=(1, 3, 100, 1))
    invariant = jax.jit(jax.value_and_grad(lambda e, t: losses.permutation_invariant(losses.sdr)(e, t, floor=0.5)[0]))
    value, gradient = jax.value_and_grad(lambda e: losses.sdr(e, target, floor=0.5)[0])(estimate)
    for order in itertools.permutations(range(3)):
        found = invariant(estimate, target[:, order])
        assert found[0] == pytest.approx(float(value), rel=1e-5)
        np.testing.assert_allclose(found[1], gradient, rtol=1e-3, atol=1e-7)
    with pytest.raises(UserError, match="at most 6"):
        losses.permutation_invariant(losses.mae)(*signals(shape=(1, 7, 4, 1)))


def test_a_weighted_sum_gives_each_term_its_own_settings():
    estimate, target = signals()
    found = losses.weighted_sum([losses.mae, losses.sdr], [2, 0.5])(estimate, target, floor=0.3)
    expected = 2 * losses.mae(estimate, target) + 0.5 * losses.sdr(estimate, target, floor=0.3)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("start", [-2, 0.1, 5])
def test_descent_on_an_anchored_si_sdr_finds_the_true_level_and_sign(start):
    estimate, target = signals()
    loss = at_true_level(losses.si_sdr)
    np.testing.assert_allclose(jax.jit(loss)(start * estimate, target), losses.si_sdr(estimate, target), rtol=1e-4)
    slope = jax.grad(lambda gain: loss(gain * estimate, target).mean())
    gain = jax.lax.fori_loop(0, 200, lambda _, gain: gain - 0.017 * slope(gain), np.float32(start))
    assert float(gain) == pytest.approx(1, abs=0.05)
