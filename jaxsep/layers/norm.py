"""Group and batch normalisation, fused with the activation that follows."""

import functools
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsep.runtime.devices import fence

EPSILON = 1e-5
MOMENTUM = 0.9


class Moments(NamedTuple):
    mean: Float[Array, "b 1 c"]
    variance: Float[Array, "b 1 c"]


class NormRelu(nn.Module):
    """A normalisation with a learnt scale and shift, then a ReLU with the given slope below zero."""

    kind: Literal["group", "batch"] = "group"
    group_size: int = 8
    slope: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "b t c"]) -> Float[Array, "b t c"]:
        shape = x.shape[-1:]
        scale, shift = (
            self.param("scale", nn.initializers.ones, shape),
            self.param("bias", nn.initializers.zeros, shape),
        )
        if self.kind == "group":
            return _norm_relu(x, scale, shift, _moments(x, self.group_size), self.group_size, self.slope)

        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        if self.is_initializing() or not self.is_mutable_collection("batch_stats"):
            return _activate(x, scale, shift, Moments(mean.value, variance.value), self.slope)
        moments = _moments(x, None)
        mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * moments.mean[0, 0]
        variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * moments.variance[0, 0]
        return _norm_relu(x, scale, shift, moments, None, self.slope)


def _pool(values: Float[Array, "b 1 c"], group_size: int | None) -> Float[Array, "b 1 c"]:
    """Replaces each value by the mean over its group of channels or, with None, over the batch."""
    if group_size is None:
        return jnp.broadcast_to(values.mean(0), values.shape)
    return values.reshape(len(values), 1, -1, group_size).mean(3).repeat(group_size, 2)


def _moments(x: Array, group_size: int | None) -> Moments:
    """One pass over time, and the rest on (batch, channels) values."""
    x = jax.lax.stop_gradient(x).astype(jnp.float32)
    # Measured from a typical sample, E[x²] - E[x]² does not cancel under a DC offset.
    pivot = x[:, x.shape[1] // 2, None]
    offset = (x - pivot).mean(1, keepdims=True)
    within = jnp.maximum(jnp.square(x - pivot).mean(1, keepdims=True) - offset**2, 0)
    mean = _pool(pivot + offset, group_size)
    return Moments(mean, _pool(within + (pivot + offset - mean) ** 2, group_size))


def _activate(x: Array, scale: Array, shift: Array, moments: Moments, slope: float) -> Array:
    y = (x - moments.mean) * (scale * jax.lax.rsqrt(moments.variance + EPSILON)) + shift
    return fence(jnp.maximum(y, slope * y if slope else 0).astype(x.dtype))


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _norm_relu(x: Array, scale: Array, shift: Array, moments: Moments, group_size: int | None, slope: float) -> Array:
    """`moments` must be those of x: the gradient of x includes the path through them."""
    return _activate(x, scale, shift, moments, slope)


def _forward(x: Array, scale: Array, shift: Array, moments: Moments, _: int | None, slope: float) -> tuple:
    return _activate(x, scale, shift, moments, slope), (x, scale, shift, moments)


def _backward(group_size: int | None, slope: float, saved: tuple, dy: Array) -> tuple:
    # With n the normalised input and d = scale · dy: dx = (d - mean(d) - n · mean(d · n)) / σ. Two sums serve all.
    x, scale, shift, moments = saved
    inverse_std = jax.lax.rsqrt(moments.variance + EPSILON)
    normalised = (x - moments.mean) * inverse_std
    dy = jnp.where(normalised * scale + shift > 0, dy, slope * dy).astype(jnp.float32)
    dshift, dscale = _sum_over_time(dy), _sum_over_time(dy * normalised)
    mean, slant = (_pool(total * scale, group_size) / x.shape[1] for total in (dshift, dscale))
    dx = (dy * scale - mean - normalised * slant) * inverse_std
    return fence(dx.astype(x.dtype)), dscale.sum((0, 1)), dshift.sum((0, 1)), None


def _sum_over_time(x: Float[Array, "b t c"]) -> Float[Array, "b 1 c"]:
    """XLA's CPU kernel for the sum of a product is forty times slower under a leading axis of 1."""
    return x[0].sum(0)[None, None] if len(x) == 1 else x.sum(1, keepdims=True)


_norm_relu.defvjp(_forward, _backward)
