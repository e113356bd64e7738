"""Replacing the model in a folder, in place, so that the folder keeps its owner, its mode and its mount.

While files are being replaced, a whole copy of the old model is in `PREVIOUS`, and `read_folder` reads that. The
folder itself has no configuration then, so neuralforecast refuses it rather than read parts of two models.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from chronax.forecasting.folder import CONFIGURATION, PREVIOUS, SIDE_FILES

_SCRATCH, _KEYSTONE = ".chronax-scratch", f"{CONFIGURATION}.json"


def write_folder(path: Path, files: Mapping[str, bytes], *, overwrite: bool) -> None:
    is_new, scratch, previous = not path.exists(), path / _SCRATCH, path / PREVIOUS
    if not is_new:
        _check_contents(path, overwrite)
    shutil.rmtree(scratch, ignore_errors=True)
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir(parents=True)
        old.mkdir()
        if not previous.exists():
            for file in _model_files(path):
                shutil.copy2(file, old)
        kept = previous if previous.exists() else old
        for name, content in files.items():
            _write(new / name, content, like=kept / name if (kept / name).exists() else kept / _KEYSTONE)
        if kept is old:
            old.rename(previous)
        try:
            _move_in(new, path)
        except BaseException:
            shutil.rmtree(new)
            _move_in(Path(shutil.copytree(previous, new)), path)
            previous.rename(scratch / "done")
            raise
        previous.rename(scratch / "done")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _check_contents(path: Path, overwrite: bool) -> None:
    was_cut_short = (path / PREVIOUS).exists()
    is_model = (path / _KEYSTONE).exists() or (path / PREVIOUS / _KEYSTONE).exists()
    if is_model and not overwrite:
        raise FileExistsError(f"{path} is not empty. Pass overwrite=True to replace the model in it.")
    ours = _model_files(path) if is_model or was_cut_short else []
    # A file system keeps lost+found at the top of a mount.
    foreign = {file.name for file in path.iterdir() if file not in ours} - {_SCRATCH, PREVIOUS, "lost+found"}
    if foreign:
        raise FileExistsError(f"{path} holds {sorted(foreign)}, which are not part of a saved model. Save elsewhere.")


def _model_files(path: Path) -> list[Path]:
    """The configuration comes first."""
    found = [file for file in path.iterdir() if file.name in SIDE_FILES or file.match("*_[0-9]*.safetensors")]
    return sorted(found, key=lambda file: file.name != _KEYSTONE)


def _write(file: Path, content: bytes, like: Path) -> None:
    """With the permissions of `like`, if that exists, from before it holds anything."""
    with file.open("wb") as stream:
        if like.exists():
            shutil.copymode(like, file)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _move_in(source: Path, path: Path) -> None:
    for file in _model_files(path):
        file.unlink()
    for file in reversed(_model_files(source)):
        file.rename(path / file.name)
