"""How each model is trained, as settings by their dotted names. `DEFAULTS` always apply, and `PRESETS` on request."""

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]

# None of the four papers uses warm-up, clipping or an EMA of the weights.
AS_PUBLISHED: dict[str, Any] = {"warmup_steps": 0, "clip_norm": None, "average": 0}
SMALL_MUSIC: dict[str, Any] = {
    "model.rate": 11025, "model.segment": 8192, "batch_size": 4, "learning_rate": 3e-3, "epoch_steps": 500,
    "valid_examples": 128, "minutes": 5, "mix.remix": 1,
}  # fmt: skip
SMALL_SPEECH: dict[str, Any] = {"learning_rate": 2e-3, "epoch_steps": 500, "valid_examples": 256, "minutes": 5}
SMALL_TALKERS: dict[str, Any] = SMALL_SPEECH | {"batch_size": 4}

DEFAULTS: dict[str, Settings] = {
    "demucs": {"learning_rate": 3e-4},
    "htdemucs": {"learning_rate": 3e-4},
    "roformer": {"learning_rate": 5e-4, "batch_size": 4},
    "conv-tasnet": {"model.sources": ()},  # as many talkers as the data has
    "lstm": {"loss.kind": "mask", "learning_rate": 2e-3, "epoch_steps": 1000},
    "dnn": {"loss.kind": "mask"},
    "cnn": {"loss.kind": "mask"},
    "segan": {"loss.kind": "least-squares", "learning_rate": 2e-4, "batch_size": 64, "mix.snrs": (-5, 0, 5, 10, 15)},
    "compact": {
        "loss.kind": "compressed", "optimizer": "muon", "learning_rate": 8e-3, "weight_decay": 0.04, "batch_size": 8,
        # A small corpus needs strong augmentation, or the network memorises it.
        "mix.snrs": (*range(-4, 25, 2), 30, 40, 60), "mix.speeds": (0.84, 0.92, 1, 1.09, 1.19), "mix.generated": 0.6,
        "mix.layered": 0.6, "mix.filter_db": 4, "mix.narrow": 0.1, "mix.pauses": 0.4,
    },
}  # fmt: skip

_WAVE_U_NET: dict[str, Settings] = {
    "paper": AS_PUBLISHED | {"batch_size": 16, "learning_rate": 1e-4, "patience": 20, "loss.kind": "mae"},
    "small": SMALL_MUSIC | {
        "model.depth": 5, "model.width": 16, "model.growth": "add", "optimizer": "muon", "learning_rate": 6e-3,
    },
}  # fmt: skip
_PAPER_MASK = AS_PUBLISHED | {"learning_rate": 1e-5}
_DENSE_MASK: dict[str, Settings] = {"paper": _PAPER_MASK, "small": SMALL_SPEECH | {"model.width": 256}}

PRESETS: dict[str, Mapping[str, Settings]] = {
    "waveunet": _WAVE_U_NET,
    "m1": _WAVE_U_NET,
    "m2": _WAVE_U_NET,
    "demucs": {
        "paper": AS_PUBLISHED | {"loss.kind": "mae"},
        "small": SMALL_MUSIC | {"model.depth": 4, "model.width": 16, "model.lstm_layers": 1},
    },
    "htdemucs": {
        "paper": {"loss.kind": "mae", "batch_size": 32, "warmup_steps": 0, "clip_norm": None},
        "small": SMALL_MUSIC | {
            "model.n_fft": 512, "model.depth": 3, "model.width": 16, "model.branches": 1, "model.compression": 4,
            "model.layers": 2, "model.transformer_width": 0, "model.heads": 2, "model.expansion": 2,
        },
    },
    "roformer": {
        "paper": {"loss.kind": "mae+multi_resolution_stft", "model.dropout": 0.1, "average": 0.999},
        "small": SMALL_MUSIC | {
            "model.n_fft": 512, "model.hop": 256, "model.band_widths": (8,) * 4 + (16,) * 2 + (32, 32, 129),
            "model.depth": 2, "model.width": 48, "model.heads": 2, "model.head_width": 16, "model.mask_layers": 0,
            "model.magnitudes": True, "model.residual": True,
            "optimizer": "muon", "learning_rate": 6e-3, "batch_size": 6,
        },
    },
    "lstm": {
        "paper": _PAPER_MASK | {
            "model.features": "mfcc", "model.context": 10, "model.depth": 3, "model.width": 512, "model.dropout": 0.5,
        },
        "small": SMALL_SPEECH | {"model.width": 128, "model.dropout": 0},
    },
    "dnn": _DENSE_MASK,
    "cnn": _DENSE_MASK,
    "segan": {
        "paper": AS_PUBLISHED | {"optimizer": "rmsprop"},
        "small": SMALL_SPEECH | {
            "model.widths": (16, 32, 64, 64, 128, 128), "model.segment": 2048, "model.emphasis": 0.7, "batch_size": 8,
        },
    },
    "conv-tasnet": {
        "paper": {"loss.kind": "si_sdr", "warmup_steps": 0, "average": 0, "mix.flip": False, "mix.pauses": 0},
        "small": SMALL_TALKERS | {
            "model.segment": 16000, "model.filters": 256, "model.window": 128, "model.width": 64, "model.hidden": 128,
            "model.depth": 5, "model.repeats": 2, "optimizer": "muon", "learning_rate": 4e-3, "batch_size": 8,
        },
    },
    "compact": {
        "paper": {},
        "small": {"model.depth": 2, "batch_size": 4, "epoch_steps": 500, "valid_examples": 128, "minutes": 5},
    },
}  # fmt: skip
