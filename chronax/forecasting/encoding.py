"""neuralforecast's tagged JSON: values that JSON cannot hold are objects with a `__nf__` tag."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

TAG = "__nf__"
RECORDS = ("loss", "scaler", "prediction_intervals", "torch_cls")


def decode(value: Any, tensors: Mapping[str, np.ndarray]) -> Any:
    """Plain data, NumPy arrays, `pd.Index` and `pd.DataFrame`. Losses and other objects stay dicts: none is built."""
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
        case "index":
            return pd.Index(fields["values"])
        case "series":
            return pd.Index(fields["data"])
        case "dataframe":
            return pd.DataFrame(dict(fields["columns"]))
        case "datetime64":
            ticks = np.asarray(fields["data"] if "data" in fields else fields["values"], np.int64)
            times = pd.DatetimeIndex(ticks.astype(f"datetime64[{fields['unit']}]"))
            return times.tz_localize("UTC").tz_convert(fields["tz"]) if fields.get("tz") else times
        case tag:
            raise ValueError(f"it holds a value tagged {tag!r}, which this version of chronax does not know")
