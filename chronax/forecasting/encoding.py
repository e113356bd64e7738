"""neuralforecast's tagged JSON: values that JSON cannot hold are objects with a `__nf__` tag."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from chronax.forecasting.tables import as_index
from chronax.layers.options import choose

TAG = "__nf__"
RECORDS = ("loss", "scaler", "prediction_intervals", "torch_cls")
_POLARS_TYPES = {kind.__name__: kind for kind in (pl.String, pl.Int32, pl.Int64, pl.Float32, pl.Float64)}


def decode(value: Any, tensors: Mapping[str, np.ndarray]) -> Any:
    """Plain data, arrays, `pd.Index`, `pl.Series` and `pd.DataFrame`. Losses and the like stay dicts: none is built."""
    if isinstance(value, list):
        return [decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: decode(item, tensors) for name, item in value.items() if name != TAG}
    match value.get(TAG):
        case tag if tag is None or tag in RECORDS:
            return fields
        case "mapping":
            return dict(fields["items"])
        case "tensor":
            if fields["key"] not in tensors:
                raise ValueError(f"it points at the tensor {fields['key']!r}, which is missing")
            return tensors[fields["key"]]
        case "array":
            return np.reshape(fields["values"], fields["shape"])
        case "index" if fields["kind"] == "polars":
            return pl.Series(fields["values"], dtype=choose("A polars type", fields["dtype"], _POLARS_TYPES))
        case "index":
            return pd.Index(fields["values"])
        case "series":
            data = pd.Index(fields["data"])
            return data if isinstance(data, pd.DatetimeIndex) else data.astype(fields["dtype"])
        case "dataframe":
            return pd.DataFrame({name: as_index(column) for name, column in fields["columns"]})
        case "datetime64":
            ticks = np.asarray(fields["data"] if "data" in fields else fields["values"], np.int64)
            naive = ticks.astype(f"datetime64[{fields['unit']}]")
            if fields["kind"] == "polars":
                return pl.Series(naive).dt.convert_time_zone(fields["tz"]) if fields.get("tz") else pl.Series(naive)
            times = pd.DatetimeIndex(naive)
            return times.tz_localize("UTC").tz_convert(fields["tz"]) if fields.get("tz") else times
        case tag:
            raise ValueError(f"it holds a value tagged {tag!r}, which this version of chronax does not know")


def encode_frame(columns: Mapping[str, np.ndarray], prefix: str, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """A pandas frame of numbers and text. The numbers are added to `tensors`, under keys that start with `prefix`."""

    def series(name: str, values: np.ndarray) -> dict[str, Any]:
        data: dict[str, Any] = {"kind": "numpy", "dtype": str(values.dtype)}
        if values.dtype.kind in "iuf":
            tensors[key := f"{prefix}.{name}.values"] = np.ascontiguousarray(values)
            data |= {TAG: "tensor", "key": key}
        else:
            data |= {TAG: "index", "values": values.tolist()}
        return {TAG: "series", "kind": "pandas", "name": name, "dtype": data["dtype"], "data": data}

    return {TAG: "dataframe", "kind": "pandas", "columns": [[name, series(name, x)] for name, x in columns.items()]}
