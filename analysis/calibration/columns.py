"""Columns of many runs' tables, laid end to end. A pandas operation on each run would cost more than its steps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def joined(tables: Iterable[pd.DataFrame], name: str, dtype: Any = float) -> NDArray[Any]:
    """Return one column of some tables. It is NaN for those that lack it."""
    parts = (own[name].to_numpy(dtype) if name in own else np.full(len(own), np.nan) for own in tables)
    return np.concatenate([np.empty(0, dtype), *parts])


def joined_table(tables: list[pd.DataFrame], dtypes: Mapping[str, Any]) -> pd.DataFrame:
    """Return the columns that `dtypes` names, as one table."""
    return pd.DataFrame({name: pd.Series(joined(tables, name, dtype), dtype=dtype) for name, dtype in dtypes.items()})
