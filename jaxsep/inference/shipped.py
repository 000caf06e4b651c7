"""The model whose trained weights are in the package. `--help` reads this, so it imports no JAX."""

from pathlib import Path

WEIGHTS_NAME = "model.safetensors"
SHIPPED = "compact"
SHIPPED_WEIGHTS = Path(__file__).parents[1] / "pretrained" / WEIGHTS_NAME
SHIPPED_CONFIG = SHIPPED_WEIGHTS.with_name("config.toml")


def means_shipped(target: str) -> bool:
    """Whether `target` names the weights in the package. The user's own weights or run of that name come first."""
    return target == SHIPPED and not is_local(target)


def is_local(target: str) -> bool:
    """Whether `target` is the path of a file, or of a folder that holds weights."""
    return Path(target).is_file() or Path(target, WEIGHTS_NAME).exists()
