"""A frame with a column of each kind."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd

DAYS = pd.date_range("2020-03-28", periods=3, tz="Europe/Paris", name="day")
FRAME = pd.DataFrame(
    {
        "int": np.array([1, -2, 3], "int8"),
        "float": [1.5, np.nan, -np.inf],
        "bool": [True, False, True],
        "complex": [1j, 2, 3],
        "text": ["é", None, ""],
        "string": pd.array(["a", None, "c"], "string"),
        "masked": pd.array([1, None, 2**62], "Int64"),
        "arrow": pd.array([1.5, None, 2], "double[pyarrow]"),
        "objects": pd.Series([date(2020, 2, 29), Decimal("1.10"), [1, None]], dtype=object),
        "strings as objects": pd.Series(["a", "b", None], dtype=object),
        "category": pd.Categorical(["lo", None, "hi"], ["lo", "mid", "hi"], ordered=True),
        "bins": pd.cut([1, 5, 9], 2),
        "naive": pd.to_datetime(["2020-01-01", None, "1900-01-01"]),
        "zoned": DAYS.array,
        "delta": pd.to_timedelta([1, None, 3], "s"),
        "month": pd.period_range("2020-01", periods=3, freq="M"),
    }
)
