import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxsep.layers.norm import NormRelu

SHAPES = (3, 20, 16), (16,), (16,)


@pytest.mark.parametrize(("group_size", "slope", "batch"), [(8, 0.0, 3), (16, 0.3, 1)])
def test_group_norm_equals_flax(assert_same_function, group_size, slope, batch):
    ours, flax = NormRelu("group", group_size, slope), nn.GroupNorm(None, group_size, epsilon=1e-5)
    assert_same_function(
        lambda x, scale, bias: ours.apply({"params": {"scale": scale, "bias": bias}}, x),
        lambda x, scale, bias: nn.leaky_relu(flax.apply({"params": {"scale": scale, "bias": bias}}, x), slope),
        (batch, 20, 16),
        *SHAPES[1:],
    )


def test_batch_norm_equals_flax_in_training_and_after(assert_same_function):
    def train_then_infer(training, inferring, names, activation):
        def run(x, scale, bias):
            params = {"params": {"scale": scale, "bias": bias}}
            stats = {"batch_stats": dict(zip(names, np.float32([[0] * 16, [1] * 16]), strict=True))}
            y, stats = training.apply(params | stats, 3 * x + 1, mutable=["batch_stats"])
            return activation(y) + activation(inferring.apply(params | jax.lax.stop_gradient(stats), x))

        return run

    ours = train_then_infer(NormRelu("batch"), NormRelu("batch"), ("mean", "variance"), lambda y: y)
    flax = train_then_infer(nn.BatchNorm(False, momentum=0.9), nn.BatchNorm(True), ("mean", "var"), nn.relu)
    assert_same_function(ours, flax, *SHAPES)


def test_a_dc_offset_does_not_cancel_the_variance():
    x = np.random.default_rng(0).standard_normal((1, 4096, 8), np.float32)
    norm = NormRelu()
    variables = norm.init(jax.random.key(0), x)
    np.testing.assert_allclose(norm.apply(variables, x + 3000), norm.apply(variables, x), atol=2e-3)
