"""The short-time Fourier transform with a periodic Hann window. Spectra are (..., frames, bins)."""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

from jaxsep.dsp.fft import irfft, rfft
from jaxsep.runtime.errors import UserError


def hann(size: int) -> Float[np.ndarray, " size"]:
    """Returns the periodic Hann window, which every transform here uses.

    Args:
        size: The window's length in samples.

    Examples:
        >>> hann(4).tolist()
        [0.0, 0.5, 1.0, 0.5]
    """
    return np.hanning(size + 1)[:-1].astype(np.float32)


def pad_end(array: Array, size: int) -> Array:
    """Truncates the last axis to `size`, or pads it with zeros to that size."""
    return pad_axis(array[..., :size], -1, 0, max(size - array.shape[-1], 0))


def pad_axis(array: Array, axis: int, before: int, after: int, mode: str = "constant") -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (before, after)
    return jnp.pad(array, widths, mode)


def frame(audio: Float[Array, "... samples"], size: int, hop: int) -> Float[Array, "... frames size"]:
    """Cuts signals into overlapping frames. It uses reshapes and slices, which are faster than a gather.

    Args:
        audio: Signals of shape (..., samples).
        size: The frame length in samples.
        hop: The number of samples from the start of one frame to the start of the next.

    Returns:
        Every complete frame, with shape (..., 1 + (samples - size) // hop, size).

    Examples:
        >>> import jax.numpy as jnp
        >>> frame(jnp.arange(5.0), size=3, hop=2).tolist()
        [[0.0, 1.0, 2.0], [2.0, 3.0, 4.0]]
    """
    if hop <= 0 or not 0 < size <= audio.shape[-1]:
        raise UserError(
            f"cannot cut {audio.shape[-1]} samples into frames of {size} every {hop}; "
            "choose 0 < hop and 0 < frame size <= samples"
        )
    count, overlap = 1 + (audio.shape[-1] - size) // hop, math.ceil(size / hop)
    rows = pad_end(audio, (count + overlap - 1) * hop).reshape(*audio.shape[:-1], count + overlap - 1, hop)
    return jnp.concatenate([rows[..., i : i + count, : size - i * hop] for i in range(overlap)], -1)


def overlap_add(frames: Float[Array, "... frames size"], hop: int) -> Float[Array, "... samples"]:
    """Sums overlapping frames into a signal. This is the transpose of `frame`.

    Args:
        frames: Frames of shape (..., frames, size).
        hop: The number of samples from the start of one frame to the start of the next.

    Returns:
        Signals of shape (..., (frames - 1) * hop + size).

    Examples:
        >>> import jax.numpy as jnp
        >>> overlap_add(jnp.ones((2, 3)), hop=2).tolist()
        [1.0, 1.0, 2.0, 1.0, 1.0]
    """
    count, size = frames.shape[-2:]
    overlap = math.ceil(size / hop)
    parts = jnp.split(pad_end(frames, overlap * hop), overlap, -1)
    rows = reduce(jnp.add, (pad_axis(part, -2, i, overlap - 1 - i) for i, part in enumerate(parts)))
    return jax.lax.collapse(rows, -2)[..., : (count - 1) * hop + size]


@partial(jax.jit, static_argnames=("n_fft", "hop"))
def analyse(
    audio: Float[ArrayLike, "... samples"], n_fft: int = 512, hop: int = 256
) -> Complex[Array, "... frames bins"]:
    """Computes the STFT without centring or padding, as a streaming method needs it.

    Args:
        audio: Signals of shape (..., samples).
        n_fft: The frame length in samples.
        hop: The hop in samples. Frame t starts at sample t * hop.

    Returns:
        Spectra of shape (..., 1 + (samples - n_fft) // hop, n_fft // 2 + 1).

    Examples:
        >>> import numpy as np
        >>> analyse(np.zeros(1024)).shape
        (3, 257)
    """
    return rfft(frame(jnp.asarray(audio), n_fft, hop) * hann(n_fft))


@partial(jax.jit, static_argnames=("n_fft", "hop"))
def synthesise(
    spectrum: Inexact[ArrayLike, "... frames bins"], n_fft: int = 512, hop: int = 256
) -> Float[Array, "... samples"]:
    """Inverts `analyse` where the frames overlap fully.

    It drops the n_fft - hop samples at each end, where they do not. A chunk that is analysed with that much context on
    each side therefore comes back without its context.

    Args:
        spectrum: Spectra of shape (..., frames, n_fft // 2 + 1).
        n_fft: The frame length in samples.
        hop: The hop in samples, which must be less than `n_fft`.

    Returns:
        Signals of shape (..., (frames + 1) * hop - n_fft).

    Examples:
        >>> import numpy as np
        >>> synthesise(analyse(np.zeros(1024))).shape
        (512,)
    """
    spectrum = check_spectrum(spectrum, n_fft, hop)
    window = hann(n_fft)
    weight = np.bincount(np.arange(n_fft) % hop, window**2)[np.arange(n_fft) % hop]
    audio = overlap_add(irfft(spectrum, n_fft) * (window / weight).astype(np.float32), hop)
    return audio[..., n_fft - hop : spectrum.shape[-2] * hop]


@partial(jax.jit, static_argnames=("n_fft", "hop"))
def stft(audio: Float[ArrayLike, "... samples"], n_fft: int = 512, hop: int = 256) -> Complex[Array, "... frames bins"]:
    """Computes the centred short-time Fourier transform, with zeros beyond the ends of the signal, as librosa does.

    Args:
        audio: Signals of shape (..., samples).
        n_fft: The frame length in samples.
        hop: The hop in samples. Frame t is centred on sample t * hop.

    Returns:
        Spectra of shape (..., frames, n_fft // 2 + 1). librosa's have the last two axes the other way round.

    Examples:
        >>> import numpy as np
        >>> stft(np.zeros(1024)).shape
        (5, 257)
    """
    return analyse(pad_axis(jnp.asarray(audio), -1, n_fft // 2, n_fft // 2), n_fft, hop)


@partial(jax.jit, static_argnames=("n_fft", "hop", "length"))
def istft(
    spectrum: Inexact[ArrayLike, "... frames bins"], n_fft: int = 512, hop: int = 256, length: int | None = None
) -> Float[Array, "... length"]:
    """Inverts `stft`. For a modified spectrum, it returns the signal whose STFT is nearest by least squares.

    Args:
        spectrum: Spectra of shape (..., frames, n_fft // 2 + 1).
        n_fft: The frame length in samples.
        hop: The hop in samples, which must be less than `n_fft`.
        length: The number of samples to return. The default is (frames - 1) * hop, plus one if `n_fft` is odd.

    Returns:
        Signals of shape (..., length).

    Examples:
        >>> import numpy as np
        >>> audio = np.sin(np.arange(1024.0))
        >>> np.allclose(istft(stft(audio)), audio, atol=1e-5)
        True
    """
    spectrum = check_spectrum(spectrum, n_fft, hop)
    count = spectrum.shape[-2]
    audio = overlap_add(irfft(spectrum, n_fft) * hann(n_fft), hop) * inverse_weight(count, n_fft, hop)
    return pad_end(audio[..., n_fft // 2 :], (count - 1) * hop + n_fft % 2 if length is None else length)


def inverse_weight(count: int, n_fft: int, hop: int) -> Float[Array, " samples"]:
    """Returns the reciprocal of the overlap-added squared windows of `count` frames, or zero where there are none."""
    weight = overlap_add(jnp.broadcast_to(hann(n_fft) ** 2, (count, n_fft)), hop)
    return jnp.where(weight > 0, 1 / weight, 0)


def check_spectrum(spectrum: ArrayLike, n_fft: int, hop: int) -> Array:
    spectrum, bins = jnp.asarray(spectrum), n_fft // 2 + 1
    if spectrum.ndim < 2 or spectrum.shape[-1] != bins:
        raise UserError(
            f"n_fft={n_fft} needs a spectrum of shape (..., frames, {bins}), not {spectrum.shape}; "
            "set n_fft, or transpose librosa's (bins, frames)"
        )
    if not spectrum.size:
        raise UserError(f"a spectrum of shape {spectrum.shape} is empty; pass at least one frame")
    if not 0 < hop < n_fft:
        raise UserError(f"hop={hop} cannot be inverted; choose a hop from 1 to {n_fft - 1}, below n_fft")
    return spectrum
