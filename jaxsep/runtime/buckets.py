"""Copies files between this machine and gs:// paths, through the path library that Orbax uses."""

import hashlib
import itertools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxsep.runtime.errors import UserError
from jaxsep.runtime.storage import cache_folder, local_path, replacing


def is_remote(place: object) -> bool:
    return str(place).startswith("gs:/")  # pathlib drops the second slash


def as_path(place: Path | str, name: str = "a path") -> Any:
    """Returns a pathlib-style object for a local path or a gs:// URL. Any other URL is refused.

    Args:
        place: The path as the user gave it.
        name: The flag that it came from, for the error message.
    """
    if not is_remote(place):
        try:
            return local_path(place, name)
        except UserError as error:
            raise UserError(f"{error}, or under gs://") from None
    if not (bucket_and_key := str(place).removeprefix("gs:").lstrip("/")):
        raise UserError(f"{place} names no bucket; write gs://BUCKET/PATH")
    import fsspec.config
    from etils import epath  # slow to import

    # gcsfs would keep a listing for ever, although other machines write to the run.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(f"gs://{bucket_and_key}")


def retried(transfer: Callable[[], object], attempts: int) -> None:
    """Calls `transfer` up to `attempts` times, with exponential backoff. The last failure is raised as an OSError."""
    from google.api_core.retry import Retry  # slow to import

    failures = itertools.count(1)
    try:
        Retry(lambda error: not isinstance(error, UserError) and next(failures) < attempts, timeout=None)(transfer)()
    except UserError:
        raise
    except Exception as error:  # the errors of gcsfs, aiohttp and google-auth share no other base
        raise OSError(str(error).partition("\n")[0] or type(error).__name__) from error


def upload(source: Path, target: Any) -> None:
    """Copies a file or a folder to a bucket. Each object appears complete or not at all."""
    if source.is_dir():
        for child in source.iterdir():
            upload(child, target / child.name)
        return
    target.write_bytes(source.read_bytes())  # in one write, because closing after a failed one commits what came before


def download(source: Any, target: Path) -> None:
    """Copies a file or a folder from a bucket. Each file appears complete or not at all."""
    if source.is_dir():
        for child in source.iterdir():
            download(child, target / child.name)
        return
    with replacing(target) as temporary, source.open("rb") as reader, temporary.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


def local_copy(file: Any) -> Path:
    """Returns a local file as it is, and downloads a remote one into the cache folder."""
    if not is_remote(file):
        return file
    target = cache_folder() / "downloads" / hashlib.sha256(str(file).encode()).hexdigest()[:16] / file.name
    download(file, target)
    return target
