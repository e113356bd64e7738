"""What a model declares, so that the code which loads, runs and verifies it needs to know no model by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
from flax import nnx

from chronax.models.windows import Windows

Options = Mapping[str, Any]
Carry = Any  # a recurrent model's state: any nest of arrays


@dataclass(frozen=True)
class Correction:
    """A fault in how neuralforecast runs a saved model, which chronax leaves out. Loading warns with `reason`.

    `saved` has the values of saved options with which neuralforecast leaves the fault out too.
    """

    reason: str
    saved: Options


@dataclass(frozen=True)
class Change:
    """Before neuralforecast `release`, the model computed something else, which `before` describes.

    `options` are the constructor's arguments that compute it again, or `None` if the port cannot.
    """

    release: str
    before: str
    options: Options | None


class ForecastModel(nnx.Module):
    """A network that takes `Windows` and returns `[B, h, N · outputs]`. A subclass overrides only what applies to it.

    To load a saved model, chronax calls the constructor with `rngs` and with each of these that it names: the options
    that neuralforecast saved, `futr_exog_size`, `hist_exog_size`, `stat_exog_size`, `outputs`, `output_order` and
    `dialect`. The class methods get `saved`, the options as neuralforecast saved them, or `options`, those arguments.
    """

    h: int
    """The horizon. A recurrent model returns the outputs of the last `h` steps that it reads."""

    n_series: int | None = None
    """How many series a multivariate model forecasts together."""

    recurrent: bool = False
    """Whether it forecasts a step at a time, through `step`."""

    mixes_windows: bool = False
    """Whether, in eval mode, a window's forecast depends on the other windows of its batch."""

    unread_options: ClassVar[Sequence[str]] = ()
    """Saved options that the constructor does not take, because they leave the forecast alone."""

    depth_options: ClassVar[Sequence[str]] = ()
    """Options that count layers, besides those with "layers" or "block" in their names."""

    def __call__(self, windows: Windows) -> jax.Array:
        raise NotImplementedError

    def step(self, windows: Windows, carry: Carry = None) -> tuple[jax.Array, Carry]:
        """Reads more steps, from the state `carry` or from zero. Gives the last output `[B, 1, Q]` and the state."""
        raise NotImplementedError

    @classmethod
    def table_sizes(cls, options: Options) -> Mapping[str, int]:
        """For an option that makes the constructor compute a table, the number of values in that table.

        Loading refuses a table that is far larger than the saved file, before it is computed.
        """
        return {}

    @classmethod
    def upstream_bugs(cls, options: Options) -> Sequence[str]:
        """A sentence for each bug that the "neuralforecast" dialect may reproduce with these options."""
        return ()

    @classmethod
    def corrections(cls, saved: Options) -> Sequence[Correction]:
        """The faults that neuralforecast would have in running this saved model."""
        return ()

    @classmethod
    def changes(cls, saved: Options) -> Sequence[Change]:
        """The releases of neuralforecast that changed what this saved model computes."""
        return ()
