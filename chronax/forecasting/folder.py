"""The files that `NeuralForecast.save` writes. Nothing in them is executed or unpickled."""

import contextlib
import dataclasses
import json
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from chronax.forecasting.encoding import decode

FORMAT = "2"
CONFIGURATION, DATASET = "configuration", "dataset"
SIDE_FILES = tuple(f"{stem}.{suffix}" for stem in (CONFIGURATION, DATASET) for suffix in ("json", "safetensors"))


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """One `<alias>_<n>.safetensors`, as it is stored."""

    path: Path
    header: dict[str, str]
    tensors: dict[str, np.ndarray]
    model_class: str
    hyper_parameters: dict[str, Any]
    aliases: dict[str, str]  # a tied key that is not stored -> the key that is

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The model's whole state dict."""
        stored = {key: value for key, value in self.tensors.items() if not key.startswith("__hparams__.")}
        return stored | {alias: stored[key] for alias, key in self.aliases.items()}

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> bytes:
        """The file's bytes, with those of `weights` that it stores in the place of its own."""
        tensors = {key: np.array(weights.get(key, old), old.dtype, order="C") for key, old in self.tensors.items()}
        return safetensors.numpy.save(tensors, self.header)


@dataclasses.dataclass(frozen=True)
class Folder:
    """A saved folder, held in memory. The models are in the order of their file names, as neuralforecast loads them."""

    models: list[ModelFile]
    configuration: dict[str, Any]
    dataset: dict[str, Any] | None
    side_files: dict[str, bytes]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in any error about its contents."""
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, safetensors.SafetensorError) as error:
        raise ValueError(f"Cannot load {path}: it is truncated or damaged ({error}). Copy it again.") from error
    except KeyError as error:
        raise ValueError(f"Cannot load {path}: it lacks {error}, which NeuralForecast.save writes.") from error
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def read_folder(path: Path) -> Folder:
    _check_layout(path)
    configuration = _read_document(path, CONFIGURATION, "configuration")
    dataset = _read_document(path, DATASET, "fields") if (path / f"{DATASET}.json").exists() else None
    models = [_read_model(file) for file in sorted(path.glob("*.safetensors")) if file.name not in SIDE_FILES]
    with reading(path / f"{CONFIGURATION}.json"):
        lost = set(configuration["alias_to_model"]) - {alias_of(model.path) for model in models}
    if lost or not models:
        names = ", ".join(f"{alias}_0.safetensors" for alias in sorted(lost)) or "a model's .safetensors file"
        raise FileNotFoundError(f"{path} lacks {names}. Copy the whole folder again.")
    side_files = {name: (path / name).read_bytes() for name in SIDE_FILES if (path / name).exists()}
    return Folder(models, configuration, dataset, side_files)


def alias_of(file: Path) -> str:
    return file.stem.rpartition("_")[0]


def write_folder(path: Path, files: Mapping[str, bytes], *, overwrite: bool) -> None:
    """Writes beside `path` and then renames, so that `path` never holds a part of a model."""
    path = path.resolve()
    present = sorted(path.iterdir()) if path.exists() else []
    if present and not overwrite:
        raise FileExistsError(f"{path} is not empty. Pass overwrite=True to replace the model in it.")
    is_model = (path / f"{CONFIGURATION}.json").exists()
    ours = [file for file in present if is_model and (file.name in SIDE_FILES or file.match("*_[0-9]*.safetensors"))]
    if others := [file.name for file in present if file not in ours]:
        raise FileExistsError(f"Replacing {path} would delete {others}, which are not part of a saved model.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        for name, content in files.items():
            (new / name).write_bytes(content)
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(scratch)


def _check_layout(path: Path) -> None:
    if (path / f"{CONFIGURATION}.json").exists():
        return
    if not path.exists():
        raise FileNotFoundError(f"There is no folder {path}.")
    if path.suffix == ".ckpt" or any(path.glob("*.ckpt")):
        raise ValueError(
            f"{path} was saved with pickle, by neuralforecast before 3.3. Unpickling can run any code, so chronax "
            f"never does. If you trust it, convert it: python -m neuralforecast.migrate {shlex.quote(str(path))}"
        )
    if path.suffix == ".pth" or any(path.glob("*.pth")):
        raise ValueError(f"{path} is a bare torch checkpoint. If it is an Informer's, use chronax.load_informer.")
    raise ValueError(f"{path} is not a folder that NeuralForecast.save wrote: it has no {CONFIGURATION}.json.")


def _check_format(header: Mapping[str, Any]) -> None:
    if (found := header.get("nf_format")) != FORMAT:
        raise ValueError(f"its format version is {found!r}, and chronax reads version {FORMAT!r} only.")


def _read_tensors(path: Path) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    with reading(path), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        _check_format(header)
        return header, {key: file.get_tensor(key) for key in file.offset_keys()}


def _read_document(folder: Path, stem: str, part: str) -> dict[str, Any]:
    path, sidecar = folder / f"{stem}.json", folder / f"{stem}.safetensors"
    with reading(path):
        document = json.loads(path.read_bytes())
        if stem == CONFIGURATION:
            _check_format(document)
    tensors = _read_tensors(sidecar)[1] if sidecar.exists() else {}
    with reading(path):
        return dict(decode(document[part], tensors))


def _read_model(path: Path) -> ModelFile:
    header, tensors = _read_tensors(path)
    with reading(path):
        aliases = {alias: key for key, tied in json.loads(header["shared"]).items() for alias in tied}
        hyper_parameters = decode(json.loads(header["hyper_parameters"]), tensors)
        return ModelFile(path, header, tensors, header["model_class"], hyper_parameters, aliases)
