import numpy as np
import optax
import pytest

from jaxsep.training.optimizers import OPTIMIZERS


@pytest.mark.parametrize(
    ("name", "reference"), [("adam", optax.adam(-1.0)), ("rmsprop", optax.rmsprop(-1.0, initial_scale=1.0))]
)
def test_directions_are_optaxs_and_a_bad_step_leaves_no_trace(name, reference):
    random, params, optimizer = np.random.default_rng(0), {"w": np.zeros(20, np.float32)}, OPTIMIZERS[name]
    moments, state = optimizer.transform().init(params), reference.init(params)
    for _ in range(4):
        _, moments = optimizer.step({"w": np.full(20, np.nan, np.float32)}, moments, params, False)
        gradient = {"w": random.standard_normal(20, np.float32) * np.geomspace(1e-9, 1e3, 20, dtype=np.float32)}
        direction, moments = optimizer.step(gradient, moments, params, True)
        expected, state = reference.update(gradient, state)
        np.testing.assert_allclose(direction["w"], expected["w"], rtol=1e-5)


def test_muon_points_along_the_gradient_with_its_singular_values_evened_out():
    gradient = {"kernel": np.random.default_rng(0).standard_normal((8, 16), np.float32) * np.geomspace(1, 30, 16)}
    muon = OPTIMIZERS["muon"]
    direction = muon.step(gradient, muon.transform().init(gradient), gradient, True)[0]["kernel"]
    left, _, right = np.linalg.svd(gradient["kernel"], full_matrices=False)
    assert np.corrcoef(direction.ravel(), (left @ right).ravel())[0, 1] > 0.95
