"""A checked correspondence between source tensors and port variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chronax.transplant.formulas import Arrays, Formula, Piece
from chronax.transplant.nodes import Path


@dataclass(frozen=True)
class Plan:
    """Holds no weights, so one plan serves every source with the same keys and shapes.

    Variables go by their paths in `nnx.to_flat_state(nnx.state(target))`.
    """

    formulas: Mapping[Path, Formula]
    canonical: Mapping[str, str]  # Every source key -> the key that stands for its tie, which is the one read.
    sources: dict[Path, tuple[str, ...]]  # Variable -> the source keys that fill it.
    modules: dict[Path, str]  # Port module -> the reference's; `*` is the index of stacked layers.
    skipped: tuple[str, ...]  # Source keys that are ignored, or that the port computes.
    kept: tuple[Path, ...]  # Variables left as they are, because their tensors are skipped.
    untied: tuple[tuple[str, tuple[Path, ...]], ...]  # One source tensor, and the port's separate copies of it.
    notes: tuple[str, ...]

    def forward(self, source: Arrays) -> dict[Path, np.ndarray]:
        """The value of each variable, in the source's dtype. Values may be views of the source."""
        return {path: formula.forward(source) for path, formula in self.formulas.items()}

    def backward(self, values: Mapping[Path, Any], like: Arrays | None = None) -> dict[str, np.ndarray]:
        """The source tensors that `values`, for any of the variables, determine.

        A sum of two biases or a folded weight norm does not determine its parts. They are returned only given `like`,
        and are its own wherever they still give the value.
        """
        tensors = assemble(
            piece
            for path, value in values.items()
            if path in self.formulas
            for piece in self.formulas[path].backward(np.asarray(value), None, like)
        )
        return {key: tensors[stored] for key, stored in self.canonical.items() if stored in tensors}

    def pull_back(self, gradients: Mapping[Path, Any], source: Arrays) -> dict[str, np.ndarray]:
        """The gradients of the source tensors, given those of any variables at `forward(source)`."""
        result: dict[str, np.ndarray] = {}
        for path, gradient in gradients.items():
            if path in self.formulas:
                for key, term in self.formulas[path].pull_back(np.asarray(gradient), source):
                    result[key] = result[key] + term if key in result else term
        return result


def assemble(pieces: Iterable[Piece]) -> dict[str, np.ndarray]:
    """The tensors of which `pieces` give every element. The first piece that has an element decides it."""
    merged: dict[str, Piece] = {}
    for piece in pieces:
        first = merged.setdefault(piece.key, piece)
        if first is not piece and first.where is not None:
            where = None if piece.where is None else first.where | piece.where
            merged[piece.key] = Piece(piece.key, np.where(first.where, first.value, piece.value), where)
    return {key: value for key, value, where in merged.values() if where is None or where.all()}
