"""Flax modules that hold the weights of the fast layers. Their kernels are initialised as PyTorch's are."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxsep.layers.conv import conv, conv_transpose, joined_conv
from jaxsep.layers.matmul import matmul
from jaxsep.layers.resampling import upsampled_conv
from jaxsep.runtime.devices import fence


def uniform(bound: float) -> nn.initializers.Initializer:
    """An initialiser that draws uniformly between -bound and bound.

    Args:
        bound: the largest magnitude.

    Examples:
        >>> bool(abs(uniform(0.1)(jax.random.key(0), (4,))).max() <= 0.1)
        True
    """
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)  # type: ignore[return-value]


class Affine(nn.Module, kw_only=True):
    """The base of the layers that have a kernel and a bias.

    Args:
        dtype: the type of matmul operands. The weights are float32.
        gain: multiplies the kernel's usual starting values.
        rescale: starts the kernel's standard deviation at the geometric mean of this and the usual one, as Demucs does.

    Examples:
        >>> Dense(4, dtype=jnp.bfloat16, rescale=0.1).rescale
        0.1
    """

    dtype: DTypeLike = jnp.float32
    gain: float = 1.0
    rescale: float | None = None

    @nn.nowrap
    def weights(self, shape: tuple[int, ...], fan_in: int) -> tuple[Array, Array]:
        """Declares the kernel, and a bias that starts at zero.

        Args:
            shape: the kernel's, with the output features last.
            fan_in: the kernel starts uniform within gain/√fan_in.
        """
        bound = self.gain * fan_in**-0.5
        if self.rescale:
            bound /= np.sqrt(bound / np.sqrt(3) / self.rescale)
        return self.param("kernel", uniform(bound), shape), self.param("bias", nn.initializers.zeros, shape[-1:])


class Dense(Affine):
    """A linear map of the last axis, with a bias. It also takes the arguments of `Affine`.

    Args:
        features: the number of outputs.

    Examples:
        >>> jax.eval_shape(Dense(4).init_with_output, jax.random.key(0), jnp.ones((2, 3)))[0].shape
        (2, 4)
    """

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        kernel, bias = self.weights((x.shape[-1], self.features), x.shape[-1])
        return _add(matmul(x, kernel, self.dtype), bias)


class Conv(Affine):
    """A convolution over (batch, steps, channels). It also takes the arguments of `Affine`.

    Args:
        features: the output channels.
        width: the kernel's width.
        stride: the input steps between outputs.
        padded: whether to pad each end with width // 2 zeros.
        upsample: a factor by which the input is first upsampled, by linear interpolation.

    Examples:
        >>> layer = Conv(8, width=5, upsample=4)
        >>> jax.eval_shape(layer.init_with_output, jax.random.key(0), jnp.ones((1, 10, 2)))[0].shape
        (1, 40, 8)
    """

    features: int
    width: int
    stride: int = 1
    padded: bool = True
    upsample: int = 1

    def __call__(self, *parts: Float[Array, "b t _"]) -> Float[Array, "b steps features"]:
        """The layer's output, (batch, output steps, features).

        Args:
            *parts: each (batch, steps, channels). Several are concatenated, and then need a stride and `upsample` of 1.
        """
        return _add(*self.product_and_bias(*parts))

    @nn.compact
    def product_and_bias(self, *parts: Float[Array, "b t _"]) -> tuple[Float[Array, "b steps features"], Array]:
        """The output without its bias, and the bias, for a norm that adds it itself.

        Args:
            *parts: each (batch, steps, channels).
        """
        inputs, margin = sum(x.shape[-1] for x in parts), self.width // 2 * self.padded
        kernel, bias = self.weights((self.width, inputs, self.features), self.width * inputs)
        if len(parts) > 1:
            assert self.stride == self.upsample == 1
            return joined_conv(parts, kernel, (margin, margin), self.dtype), bias
        if self.upsample > 1:
            assert self.padded and self.stride == 1
            return upsampled_conv(parts[0], kernel, self.upsample, self.dtype), bias
        return conv(parts[0], kernel, self.stride, (margin, margin), self.dtype), bias


class ConvTranspose(Affine):
    """The adjoint of a strided `Conv`. It also takes the arguments of `Affine`.

    Args:
        features: the output channels.
        width: the kernel's width.
        stride: the output steps between inputs.
        padded: whether to crop the output to `stride` times the input's length.

    Examples:
        >>> layer = ConvTranspose(2, width=8, stride=4)
        >>> jax.eval_shape(layer.init_with_output, jax.random.key(0), jnp.ones((1, 10, 8)))[0].shape
        (1, 40, 2)
    """

    features: int
    width: int
    stride: int
    padded: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "b t inputs"]) -> Float[Array, "b steps features"]:
        kernel, bias = self.weights((x.shape[-1], self.width, self.features), self.width * self.features)
        crop = (self.width // 2, self.width - self.width // 2 - self.stride) if self.padded else (0, 0)
        return _add(conv_transpose(x, kernel, self.stride, crop, self.dtype), bias)


class PRelu(nn.Module):
    """A ReLU whose slope below zero is learnt for each channel of the last axis, and starts at 0.25.

    Examples:
        >>> PRelu().init_with_output(jax.random.key(0), jnp.array([-4.0, 4.0]))[0].tolist()
        [-1.0, 4.0]
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        slope = self.param("slope", nn.initializers.constant(0.25), x.shape[-1:])
        return fence(jnp.where(x > 0, x, slope.astype(x.dtype) * x))


def dropout(module: nn.Module, x: Array, rate: float) -> Array:
    """Dropout, which is active only when the module has a "dropout" key.

    Args:
        module: the module that calls it.
        x: (..., features).
        rate: the probability of dropping a value. It is rounded to 256ths, so that one random word serves four values.

    Examples:
        >>> class Dropped(nn.Module):
        ...     def __call__(self, x):
        ...         return dropout(self, x, 0.5)
        >>> Dropped().apply({}, jnp.ones(2)).tolist()
        [1.0, 1.0]
    """
    if not (rate and module.has_rng("dropout")):
        return x
    words = jax.random.bits(module.make_rng("dropout"), (*x.shape[:-1], -(-x.shape[-1] // 4)))
    draws = jnp.concatenate([words >> shift & 255 for shift in (0, 8, 16, 24)], -1)[..., : x.shape[-1]]
    dropped = round(256 * rate)
    return jnp.where(fence(draws >= dropped), x * (256 / (256 - dropped)), 0)


def _add(y: Array, bias: Array) -> Array:
    return y + bias.astype(y.dtype)
