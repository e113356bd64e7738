"""The files that `NeuralForecast.save` writes. Nothing in them is executed or unpickled."""

import collections
import contextlib
import dataclasses
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from chronax.forecasting.encoding import decode

FORMAT = "2"
CONFIGURATION, DATASET = "configuration", "dataset"
SIDE_FILES = tuple(f"{stem}.{suffix}" for stem in (CONFIGURATION, DATASET) for suffix in ("json", "safetensors"))
PREVIOUS = ".chronax-previous"  # holds the old model while `save` replaces it
RELEASE = "chronax_release"  # beside the configuration: the release that the user named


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
        """The model's whole state dict. Floats of any width become float32, in which chronax runs."""
        stored = {key: _single(value) for key, value in self.tensors.items() if not key.startswith("__hparams__.")}
        return stored | {alias: stored[key] for alias, key in self.aliases.items()}

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> bytes:
        """The file's bytes, with `weights` in the place of its own. A tied weight may be under any of its keys."""
        given = {self.aliases.get(key, key): value for key, value in weights.items()}
        tensors = {key: np.array(given.get(key, old), order="C") for key, old in self.tensors.items()}
        return safetensors.numpy.save(tensors, self.header)


@dataclasses.dataclass(frozen=True)
class Folder:
    """A saved folder, held in memory.

    `named` has its models by the names of their forecasts, in the order of their files, as neuralforecast has them.
    """

    path: Path
    named: dict[str, ModelFile]
    configuration: dict[str, Any]
    dataset: dict[str, Any] | None
    side_files: dict[str, bytes]
    release: str | None

    def chosen(self, names: Sequence[str] | None) -> dict[str, ModelFile]:
        if names is None:
            return self.named
        if isinstance(names, str) or not names or not set(names) <= set(self.named):
            raise ValueError(f"models must be a list of names from {list(self.named)}, got {names!r}.")
        return {name: file for name, file in self.named.items() if name in names}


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
    if (path / PREVIOUS).is_dir():  # a save was cut short
        path = path / PREVIOUS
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
    release = json.loads(side_files[f"{CONFIGURATION}.json"]).get(RELEASE)
    return Folder(path, _named(models), configuration, dataset, side_files, release)


def alias_of(file: Path) -> str:
    return file.stem.rpartition("_")[0]


def _named(models: Sequence[ModelFile]) -> dict[str, ModelFile]:
    repeats: collections.Counter[str] = collections.Counter()
    named = {}
    for file in models:
        alias = alias_of(file.path)
        if (name := f"{alias}{repeats[alias] or ''}") in named:
            raise ValueError(f"Two models in {file.path.parent} would both name their forecasts {name}. Rename one.")
        named[name] = file
        repeats[alias] += 1
    return named


def _single(tensor: np.ndarray) -> np.ndarray:
    return tensor.astype(np.float32, copy=False) if jnp.issubdtype(tensor.dtype, jnp.floating) else tensor


def _check_layout(path: Path) -> None:
    if (path / f"{CONFIGURATION}.json").exists():
        return
    if not path.exists():
        raise FileNotFoundError(f"There is no folder {path}.")
    if path.suffix == ".ckpt" or any(path.glob("*.ckpt")):
        old = (path.parent if path.is_file() else path).resolve()
        new = old.with_name(f"{old.name}_migrated")
        raise ValueError(
            f"{old} was saved with pickle, by neuralforecast before 3.3. Unpickling can run any code, so chronax never "
            "does. If you trust the folder:\n"
            "1. With neuralforecast 3.3 installed, run: "
            f"python -m neuralforecast.migrate {shlex.quote(str(old))} --dst {shlex.quote(str(new))}\n"
            f'2. Call chronax.load({str(new)!r}, release="X.Y.Z"), with the version that trained it.\n'
            "If step 1 fails, neuralforecast no longer has that model or loss, and it must be trained again."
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
