"""Integer codes that point into a list, as a pandas category's do, or a launch's row in the operator table."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

NO_CODE = -1
"""The code that points to nothing."""


def by_code(values: ArrayLike, codes: ArrayLike, *, missing: object) -> NDArray[Any]:
    """``values[codes]``, with ``missing`` wherever the code is `NO_CODE`."""
    last = np.array([missing])
    # As an index, -1 takes the last entry.
    padded = np.append(values, last) if np.size(values) else last
    return np.asarray(padded[np.asarray(codes)])
