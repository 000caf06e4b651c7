"""The formats that `separate` writes. Imports nothing heavy, so that `--help` can list them."""

from collections.abc import Container
from typing import NamedTuple

from jaxsep.runtime.errors import UserError


class Encoding(NamedTuple):
    """`container` and `subtype` are libsndfile's names."""

    suffix: str
    container: str
    subtype: str
    max_channels: int = 1024
    rates: tuple[Container[int], ...] = (range(2**31),)

    def check(self, channels: int, rate: int) -> None:
        if channels > self.max_channels or not any(rate in allowed for allowed in self.rates):
            raise UserError(f"{self.container} cannot hold {channels} channels at {rate} Hz; use --format wav")


MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
ENCODINGS = {
    "wav": Encoding(".wav", "WAV", "FLOAT"),
    "wav24": Encoding(".wav", "WAV", "PCM_24"),
    "wav16": Encoding(".wav", "WAV", "PCM_16"),
    "flac": Encoding(".flac", "FLAC", "PCM_24", 8, (range(65536), range(0, 655_351, 10))),
    "ogg": Encoding(".ogg", "OGG", "VORBIS", 2, (range(200_001),)),  # Vorbis would reorder surround channels
    "mp3": Encoding(".mp3", "MP3", "MPEG_LAYER_III", 2, (MP3_RATES,)),
}
