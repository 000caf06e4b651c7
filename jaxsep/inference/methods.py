"""The methods that need no training: a name and where to import it, so that listing them imports nothing."""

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


def is_ica(name: str) -> bool:
    return METHODS.get(name, "").startswith("jaxsep.ica")
