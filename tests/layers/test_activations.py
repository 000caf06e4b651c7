import jax
import jax.numpy as jnp
import numpy as np

from jaxsep.layers.activations import glu, tanh


def test_tanh_is_as_close_as_it_claims_and_never_exceeds_one():
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 10_000), np.linspace(0, 10, 200_000), [np.inf]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    y = np.asarray(jax.jit(tanh)(x))
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=4e-7)
    assert abs(y).max() <= 1 and np.isnan(tanh(jnp.array(np.nan)))


def test_gradients(assert_same_function):
    assert_same_function(tanh, jnp.tanh, (50,), tolerance=1e-6)
    assert_same_function(glu, jax.nn.glu, (3, 5, 8), tolerance=1e-6)
