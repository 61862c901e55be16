"""Fetches a model that is named `hf://owner/name` from the Hugging Face Hub, into its cache."""

import glob
import os
import re
from pathlib import Path

from fixtensor.fixedpoint.errors import (
    FileError,
    FixtensorError,
    InvalidValueError,
    UnsupportedError,
)
from fixtensor.runtime.loading.folders import COMPANIONS, chosen_files, onnx_names

SCHEME = "hf://"
_NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@([\w.-]+))?((?:/(?!\.\.?(?:/|$))[^/\\]+)*)/?")


def local_path(source: str | os.PathLike[str]) -> Path:
    """Return a model's file or folder. Only a string that starts with hf:// reaches the network."""
    if not (isinstance(source, str) and source.startswith(SCHEME)):
        return Path(source)
    if not (parts := _NAME.fullmatch(source)):
        raise InvalidValueError(f"write hf://OWNER/NAME[@REVISION][/PATH], not {source}")
    try:
        return _fetched(source, parts[1], parts[2], parts[3].removeprefix("/"))
    except FixtensorError:
        raise
    except ImportError:
        raise UnsupportedError(
            "a model from the hub needs an extra: pip install 'fixtensor[generate]'"
        ) from None
    except Exception as error:  # those of the hub and of its HTTP client share no base
        raise FileError(f"cannot fetch {source}: {error}") from error


def _fetched(source: str, repository: str, revision: str | None, inner: str) -> Path:
    from huggingface_hub import list_repo_files, snapshot_download

    is_file = inner.endswith(".onnx")
    folder = inner.rpartition("/")[0] if is_file else inner
    prefix = folder and f"{folder}/"
    places = {"", prefix, f"{prefix}onnx/"}
    companions = [glob.escape(place) + name for place in places for name in COMPANIONS]
    snapshot = Path(snapshot_download(repository, revision=revision, allow_patterns=companions))
    try:
        listed = list_repo_files(repository, revision=revision)
    except Exception:  # with no network, what has been fetched before will do
        if not (listed := onnx_names(snapshot)):
            raise
    names = [x.removeprefix(prefix) for x in listed if x.startswith(prefix) and x.endswith(".onnx")]
    if is_file and inner not in listed:
        raise FileError(f"{repository} has no file {inner}; its models there are {names}")
    files = [inner] if is_file else [prefix + name for name in chosen_files(names, source)]
    # Weights beside a model go by its name, as in model.onnx_data, model.onnx.data and model.data.
    stems = [glob.escape(file.removesuffix(".onnx")) for file in files]
    wanted = [stem + ending for stem in stems for ending in (".onnx*", ".data")]
    return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted), inner)
