"""Arrays and tables as JSON that points to plain arrays. Nothing here is pickled."""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import show
from jaxocc.errors import DataWarning


class Arrays:
    """The numbered arrays of one file."""

    def __init__(self, items: Any = None) -> None:
        self.items = [] if items is None else items

    def put(self, array: np.ndarray) -> int:
        self.items.append(np.asarray(array))
        return len(self.items) - 1

    def put_column(self, values: pd.Series | pd.Index) -> dict[str, Any]:
        dtype = values.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return {
                "codes": self.put(values.array.codes),
                "categories": self.put_column(dtype.categories),
                "ordered": bool(dtype.ordered),
            }
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            return {"array": self.put(values.to_numpy())}
        try:
            codes, distinct = pd.factorize(values)
            scalars = [encode_scalar(each) for each in distinct]
        except TypeError:
            warnings.warn(
                f"Column {show(values.name)} holds objects that are saved as text.",
                DataWarning,
                stacklevel=2,
            )
            return self.put_column(values.astype(object).map(str, na_action="ignore"))
        return {"codes": self.put(codes), "values": scalars, "dtype": str(dtype)}

    def column(self, saved: dict[str, Any]) -> Any:
        if "array" in saved:
            return self.items[saved["array"]]
        codes = self.items[saved["codes"]]
        if "categories" in saved:
            return pd.Categorical.from_codes(
                codes, self._index(saved["categories"]), saved["ordered"]
            )
        values = pd.Series([decode_scalar(each) for each in saved["values"]], dtype=object)
        return values.astype(saved["dtype"]).array.take(codes, allow_fill=True)

    def _index(self, saved: dict[str, Any]) -> pd.Index:
        return pd.Index(self.column(saved), dtype=_object_or_own(saved), tupleize_cols=False)

    def put_table(self, table: pd.DataFrame) -> dict[str, Any]:
        levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
        return {
            "index": [[encode_scalar(level.name), self.put_column(level)] for level in levels],
            "columns": [
                [encode_scalar(name), self.put_column(column)] for name, column in table.items()
            ],
        }

    def table(self, saved: dict[str, Any]) -> pd.DataFrame:
        levels = [
            self._index(values).rename(decode_scalar(name)) for name, values in saved["index"]
        ]
        index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        series = {
            decode_scalar(name): pd.Series(self.column(values), dtype=_object_or_own(values))
            for name, values in saved["columns"]
        }
        return pd.DataFrame(series, index=pd.RangeIndex(len(index))).set_axis(index)


def _object_or_own(saved: dict[str, Any]) -> Any:
    """pandas would turn objects into text or dates unless told."""
    return object if saved.get("dtype") == "object" else None


def encode_scalar(value: Any) -> Any:
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if isinstance(value, pd.Period):
        return {"period": str(value), "frequency": value.freqstr}
    if isinstance(value, pd.Interval):
        return {"interval": encode_scalar((value.left, value.right, value.closed))}
    if isinstance(value, tuple):
        return {"tuple": [encode_scalar(each) for each in value]}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"a value of type {type(value).__name__} cannot be saved")
    return value


def decode_scalar(saved: Any) -> Any:
    match saved:
        case {"time": text}:
            return pd.Timestamp(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"period": text, "frequency": frequency}:
            return pd.Period(text, frequency)
        case {"interval": parts}:
            return pd.Interval(*decode_scalar(parts))
        case {"tuple": items}:
            return tuple(map(decode_scalar, items))
    return saved
