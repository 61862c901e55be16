"""Finds the model in a folder, as Optimum, transformers.js and onnxruntime-genai lay one out."""

from collections.abc import Collection
from pathlib import Path

from fixtensor.fixedpoint.errors import FileError

_SUBFOLDER = "onnx"
_ENCODER = "encoder_model.onnx"
# The first that is there is the model. The last has no cache, so it is the slowest.
_USUAL = ("model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx")
_MOST_NAMED = 12

COMPANIONS = ("*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.*")
"""The files that come with a language model."""


def model_files(path: Path) -> list[Path]:
    """Return the one file that a path stands for, or else an encoder's and its decoder's."""
    if not path.is_dir():
        return [path]
    return [path / name for name in chosen_files(onnx_names(path), str(path))]


def onnx_names(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*.onnx")]


def chosen_files(names: Collection[str], place: str) -> list[str]:
    """Choose among the ONNX files of a folder or a repository, which `place` names."""
    for prefix in ("", f"{_SUBFOLDER}/"):
        for name in _USUAL:
            if prefix + name in names:
                is_half = name.startswith("decoder") and prefix + _ENCODER in names
                return [prefix + _ENCODER] * is_half + [prefix + name]
    if not names:
        raise FileError(
            f"{place} has no ONNX file; make one with: pip install 'optimum[onnx]' && "
            f"optimum-cli export onnx --model {place.removeprefix('hf://')} FOLDER"
        )
    if len(names) > 1:
        choices = ", ".join(sorted(names)[:_MOST_NAMED])
        raise FileError(f"{place} has several models; add one to its name, such as {choices}")
    return list(names)


def companion_folders(path: Path) -> list[Path]:
    """Return the folders in which a model's tokenizer and configuration may lie, nearest first."""
    folder = model_files(path)[0].parent
    is_inner = folder.absolute().name == _SUBFOLDER
    return [folder, *[folder.absolute().parent] * is_inner, *[path] * path.is_dir()]


def companion_files(path: Path) -> list[Path]:
    return [
        x for folder in companion_folders(path) for name in COMPANIONS for x in folder.glob(name)
    ]
