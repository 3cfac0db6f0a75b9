"""Standardising: the mean and the scale of each feature."""

from typing import NamedTuple

import numpy as np

from vnnkit.query.tree import Array

# With more features than this, such as pixels, one scale serves all: a rarely lit pixel must not be blown up.
_FEW_FEATURES = 100


class Units(NamedTuple):
    """`(x - mean) / scale` is standardised. Each has one entry, or one for each feature."""

    mean: Array
    scale: Array

    @staticmethod
    def of(values: Array) -> "Units":
        """Of values with a row for each sample."""
        scale = values.std(axis=0 if values.shape[1] <= _FEW_FEATURES else None, dtype=np.float64)
        return Units(values.mean(axis=0, dtype=np.float64), np.atleast_1d(np.where(scale > 0, scale, 1)))


AS_GIVEN = Units(np.zeros(1), np.ones(1))
