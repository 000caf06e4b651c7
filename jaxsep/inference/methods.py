"""The names of the shipped model and of the methods that need no training. `--help` reads them, so no JAX here."""

from pathlib import Path

WEIGHTS_NAME = "model.safetensors"
SHIPPED = "compact"
"""The model whose trained weights are in the package."""

METHODS: dict[str, str] = {
    "specsub": "jaxsep.classical.gains:SpectralSubtraction",
    "wiener": "jaxsep.classical.gains:Wiener",
    "mmse": "jaxsep.classical.gains:Mmse",
    "logmmse": "jaxsep.classical.gains:LogMmse",
    "mss-map": "jaxsep.classical.gains:MssMap",
    "subspace": "jaxsep.classical.eigenfilter:Subspace",
    "clsmd": "jaxsep.classical.low_rank:LowRankSparse",
    "fastica": "jaxsep.ica.methods:FastIca",
    "sobi": "jaxsep.ica.methods:Sobi",
    "vbica": "jaxsep.ica.methods:Vbica",
    "vbica-gar": "jaxsep.ica.methods:VbicaGar",
}


def means_shipped(target: str) -> bool:
    """Whether it names the weights in the package. The user's own weights or run of that name come first."""
    return target == SHIPPED and not (Path(target).is_file() or Path(target, WEIGHTS_NAME).exists())


def is_ica(name: str) -> bool:
    return METHODS.get(name, "").startswith("jaxsep.ica")
