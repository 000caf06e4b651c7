"""A waveform GAN for speech enhancement, after Sun and Wang, with the layers of Pascual et al.'s SEGAN."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxsep.dsp.fourier import pad_axis
from jaxsep.layers.filters import leaky_sum
from jaxsep.layers.modules import Conv, ConvTranspose, Dense, PRelu
from jaxsep.layers.norm import NormRelu
from jaxsep.models.base import Audio, Model, Stems, rms, with_residual
from jaxsep.runtime.errors import UserError
from jaxsep.runtime.settings import setting

WIDTH, STRIDE = 31, 2
HE_GAIN = 2.38  # keeps the level through a PReLU layer; with no norms, the usual start loses 7.5 dB in each


class Generator(Model):
    """An encoder and a mirrored decoder with concatenated skips, on the pre-emphasised waveform."""

    sources: tuple[str, ...] = ("speech", "noise")
    rate: int = 16000
    channels: int = 1
    segment: int = 16384
    widths: tuple[int, ...] = setting(
        (16, 32, 32, 64, 64, 128, 128, 256, 256, 512, 1024), "channels of each encoder layer", 1, 8192
    )
    latent: bool = setting(False, "concatenate Gaussian noise with the bottleneck")
    emphasis: float = setting(0.95, "pre-emphasis coefficient", 0, 0.99)
    residual: bool = setting(False, "add the input to the output, so that the network learns only the change")

    def __post_init__(self) -> None:
        if not 1 <= len(self.widths) <= 16 or self.segment % STRIDE ** len(self.widths):
            raise UserError(f"model.widths needs 1 to 16 layers, and model.segment a multiple of {STRIDE}^layers")
        super().__post_init__()

    @nn.compact
    def __call__(self, mixture: Audio) -> Stems:
        samples, level = mixture.shape[1], rms(mixture)
        noisy = pre_emphasise(mixture, self.emphasis) / level
        emphasised = self.generate(jnp.pad(noisy, ((0, 0), (0, -samples % STRIDE ** len(self.widths)), (0, 0))))
        emphasised = emphasised[:, :, :samples]
        self.sow("intermediates", "emphasised", emphasised)  # the adversarial losses compare this form
        return with_residual(de_emphasise(emphasised, self.emphasis) * level[:, None], mixture)

    @nn.nowrap
    def generate(self, noisy: Audio) -> Stems:
        """Returns all the sources but the last, with the pre-emphasis and the scale of `noisy`."""
        x, skips = noisy, []
        for i, features in enumerate(self.widths):
            x = self.block(Conv)(features, WIDTH, STRIDE, dtype=self.dtype, gain=HE_GAIN, name=f"encoder{i}")(x)
            x = PRelu(name=f"encoder{i}_prelu")(x)
            skips.append(x)
        if self.latent:  # outside training it is one fixed draw, so that results repeat
            key, rows = (self.make_rng("dropout"), len(x)) if self.has_rng("dropout") else (jax.random.key(0), 1)
            latent = jax.random.normal(key, (rows, *x.shape[1:])).astype(x.dtype)
            x = jnp.concatenate([x, jnp.broadcast_to(latent, x.shape)], -1)
        for i in reversed(range(len(self.widths) - 1)):
            features, gain = self.widths[i], HE_GAIN * by_inputs(x.shape[2], self.widths[i])
            x = self.block(ConvTranspose)(features, WIDTH, STRIDE, dtype=self.dtype, gain=gain, name=f"decoder{i}")(x)
            x = jnp.concatenate([PRelu(name=f"decoder{i}_prelu")(x), skips[i]], -1)
        outputs, channels = len(self.sources) - 1, noisy.shape[2]
        gain = 0 if self.residual else by_inputs(x.shape[2], outputs * channels)  # a residual starts by adding nothing
        y = ConvTranspose(outputs * channels, WIDTH, STRIDE, gain=gain, name="output")(x)  # audio is float32
        y = y.reshape(*noisy.shape[:2], outputs, channels).swapaxes(1, 2)
        return noisy[:, None] + y if self.residual else y


def by_inputs(inputs: int, outputs: int) -> float:
    """The gain that scales a transposed kernel by the inputs that reach each output, and not by its outputs."""
    return (STRIDE * outputs / inputs) ** 0.5


def pre_emphasise(audio: Float[Array, "*batch samples channels"], emphasis: float) -> Array:
    """y[t] = audio[t] - emphasis · audio[t-1], which lifts the high frequencies."""
    return audio - emphasis * pad_axis(audio[..., :-1, :], -2, 1, 0)


def de_emphasise(sources: Stems, emphasis: float) -> Stems:
    """Undoes `pre_emphasise`."""
    return jax.vmap(jax.vmap(leaky_sum, (2, None), 2), (1, None), 1)(sources, emphasis)


class Discriminator(nn.Module):
    """Scores clean or enhanced speech, conditioned on the noisy input. Each example is normalised separately."""

    widths: tuple[int, ...]
    dtype: DTypeLike

    @nn.compact
    def __call__(self, candidate: Float[Array, "batch samples _"], noisy: Audio) -> Float[Array, " batch"]:
        x = jnp.concatenate([candidate, noisy], -1)
        for i, features in enumerate(self.widths):
            conv = Conv(features, WIDTH, STRIDE, dtype=self.dtype, name=f"conv{i}")
            x = NormRelu(group_size=features, slope=0.3, name=f"norm{i}")(*conv.product_and_bias(x))
        return Dense(1, name="score")(Dense(1, name="squeeze")(x)[..., 0])[:, 0]
