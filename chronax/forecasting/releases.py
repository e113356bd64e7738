"""Which release of neuralforecast trained a folder's models, where older ones computed something else.

A folder does not say. `python -m neuralforecast.migrate` saves an old model with today's options, so only their
values can tell, and only sometimes.
"""

import dataclasses
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chronax.forecasting.folder import Folder, ModelFile, reading
from chronax.models.base import Change

Version = tuple[int, ...]
_OLDEST, _NEWEST, _FORMAT_2 = (0, 0, 0), (999, 999, 999), (3, 3, 0)

# Option -> the release that brought it, and the value that a model from before has.
_BROUGHT: dict[str, tuple[Version, Any]] = {
    "recurrent": ((3, 0, 0), False),
    "training_data_availability_threshold": ((3, 1, 0), 0.0),
    "local_static_scaler_type": ((3, 1, 4), None),
    "val_monitor": ((3, 1, 6), "ptl/val_loss"),
    "cat_exog_list": ((3, 2, 0), None),
    "decoder_activation": (_FORMAT_2, None),
}


@dataclasses.dataclass
class Release:
    """The releases that may have trained the models. If `is_old`, it is not safe to take the latest of them."""

    earliest: Version
    latest: Version
    is_old: bool
    named: str | None = None
    followed: list[str] = dataclasses.field(default_factory=list)  # what is computed as an older release did
    doubts: list[str] = dataclasses.field(default_factory=list)  # what may have been otherwise

    @classmethod
    def of(cls, folder: Folder, named: str | None) -> "Release":
        """`named` is a version, such as "3.1.2", or its first parts."""
        if named := named or folder.release:
            parts = _version(named)
            return cls((*parts, *_OLDEST)[:3], (*parts, *_NEWEST)[:3], is_old=True, named=named)
        saved = [folder.configuration, *(file.hyper_parameters for file in folder.named.values())]
        brought = [since for each in saved for name, (since, old) in _BROUGHT.items() if each.get(name, old) != old]
        spans: list[tuple[Version, Version]] = []
        for file in folder.named.values():
            with reading(file.path):
                spans += _spans_of_loss(file)
        earliest = max([_OLDEST, *brought, *(first for first, _ in spans)])
        latest = min([_NEWEST, *(last for _, last in spans if last >= earliest)])
        return cls(earliest, latest, is_old=latest < _FORMAT_2)

    def older_options(self, subject: str, changes: Sequence[Change]) -> dict[str, Any]:
        """The options of those `changes` that came after the models' release. `subject` names what they changed."""
        options: dict[str, Any] = {}
        for change in changes:
            fact, since = f"before neuralforecast {change.release}, {change.before}", _version(change.release)
            if since <= self.earliest:
                continue
            if since <= self.latest and not self.is_old:
                self.doubts.append(f"{subject}: {fact}")
            elif since <= self.latest:
                raise ValueError(
                    f"{subject} was trained by an older release, and it matters which: {fact}. Name the whole version, "
                    'as in load(..., release="3.0.2"), or with --release.'
                )
            elif change.options is None:
                raise ValueError(f"{subject} cannot be run: {fact}, which chronax does not compute.")
            else:
                self.followed.append(f"{subject}: {fact}")
                options |= change.options
        return options

    def warn(self) -> None:
        """Says what was assumed or worked out, unless the user named the release."""
        if self.doubts:
            warnings.warn(
                "The folder does not say which release trained it, so it is taken to be 3.3. If it was migrated from "
                f'an older one, pass that as release=; release="3.3" ends this warning. {"; ".join(self.doubts)}.',
                stacklevel=4,
            )
        if self.followed and not self.named:
            warnings.warn(
                "The folder was migrated from an older release, whose forecasts chronax gives. If it has been trained "
                f'again since, pass release="3.3". {"; ".join(self.followed)}.',
                stacklevel=4,
            )


def _version(text: str) -> Version:
    if not isinstance(text, str) or not re.fullmatch(r"\d{1,3}(\.\d{1,3}){0,2}", text):
        raise ValueError(f'release must be a version of neuralforecast, such as "3.1.2", got {text!r}.')
    return tuple(map(int, text.split(".")))


def _spans_of_loss(file: ModelFile) -> Iterator[tuple[Version, Version]]:
    """3.3 saves a loss's arguments as they were given. Migration has to read them off the old loss's attributes."""
    loss = file.hyper_parameters["loss"]
    arguments = loss["args"]
    if "quantiles" in arguments:
        given = arguments["quantiles"]
        if not isinstance(given, list) or any(float(np.float32(quantile)) != quantile for quantile in given):
            yield _FORMAT_2, _NEWEST
        elif any(round(quantile, 6) != quantile for quantile in given):
            yield _OLDEST, (3, 2, 999)
    if "horizon_weight" in arguments and loss["cls"] != "DistributionLoss":
        stored = json.loads(file.header["hyper_parameters"])["loss"]["args"]["horizon_weight"]
        if stored is None:
            yield (3, 0, 0), _NEWEST
        elif stored["kind"] == "numpy":
            yield _FORMAT_2, _NEWEST
        elif (arguments["horizon_weight"] == 1).all():  # which a loss of that time gave itself when it was first used
            yield _OLDEST, (2, 999, 999)
