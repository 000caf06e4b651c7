"""Every trainable model: a name and where to import its recipe, so that listing them imports nothing."""

import pkgutil
from typing import TYPE_CHECKING

from jaxsep.runtime.errors import unknown

if TYPE_CHECKING:
    from jaxsep.models.recipe import Recipe

MODELS = {
    "waveunet": "jaxsep.models.waveunet:WAVEUNET",
    "m1": "jaxsep.models.waveunet:M1",
    "m2": "jaxsep.models.waveunet:M2",
    "demucs": "jaxsep.models.demucs:DEMUCS",
    "lstm": "jaxsep.models.mask_networks:LSTM_MASK",
    "dnn": "jaxsep.models.mask_networks:DNN_MASK",
    "cnn": "jaxsep.models.mask_networks:CNN_MASK",
    "segan": "jaxsep.models.segan:SEGAN",
    "compact": "jaxsep.models.compact:COMPACT",
}


def find_recipe(name: str) -> "Recipe":
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return pkgutil.resolve_name(MODELS[name])
