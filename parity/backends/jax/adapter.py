"""What the JAX backend needs to know about one way of writing a port."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import jax
import numpy as np

from parity.backends.jax.calling import Caller
from parity.core.backend import Build
from parity.core.numerics import Precision

Path = tuple[Any, ...]


class Adapter(Protocol):
    """A private copy of a port, taken apart into a flat list of values and all the rest."""

    caller: Caller
    values: Mapping[Path, Any]  # its variables
    trained: Collection[Path] | None  # those that training changes, if this kind of port marks them
    random: Collection[Path]  # those that hold the state of its generators
    has_modes: bool  # whether the port itself, apart from its arguments, changes with the mode
    can_edit: bool  # whether it has `parts`

    def assemble(self, values: Sequence[Any], train: bool, precision: Precision, key: jax.Array) -> Any:
        """The port with these values, which may be traced, and with taps on its layers. It may draw with `key`."""

    def read(self, port: Any) -> Mapping[Path, Any]:
        """The values that an assembled port holds now."""

    def structure_of(self, port: Any) -> Any:
        """All else about an assembled port, in a form that can be compared."""

    def tree(self, values: Mapping[Path, Any]) -> Any:
        """Some of the values, in the form in which the port's users give them to optax."""

    def flat(self, tree: Any) -> Mapping[Path, Any]:
        """The reverse of `tree`."""

    def parts(self) -> dict[str, Any]: ...

    def edited(self, path: str, change: Callable[[Any], None]) -> Self: ...

    def builds(
        self, construct: Callable[[Any], Any], paths: Collection[Path], generator: np.random.Generator
    ) -> list[Iterator[Build]]:
        """Empty if this kind of port has no initial values."""
