"""Products with a matrix whose rows each use a band of the columns, as those of convolutions do."""

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.threads import pieces

_SMALL, _GROUP = 300_000, 96
_WORTHWHILE = 0.7


class _Grouped:
    """Groups of rows, each with only the columns that it uses."""

    def __init__(self, matrix: Array, used: Array, order: Array) -> None:
        self._count, self._groups = len(matrix), []
        for piece in pieces(len(order), _GROUP):
            rows = np.sort(order[piece])
            columns = np.flatnonzero(used[rows].any(axis=0))
            block = matrix[np.ix_(rows, columns)]
            self._groups.append((rows, columns, {block.dtype: block, np.dtype(np.float32): block.astype(np.float32)}))
        self.size = sum(len(rows) * len(columns) for rows, columns, _ in self._groups)

    def __matmul__(self, values: Array) -> Array:
        result = np.empty((self._count, values.shape[1]), values.dtype)
        for rows, columns, block in self._groups:
            result[rows] = block[values.dtype] @ values.take(columns, axis=0)
        return result


class Banded:
    """Only zeros are left out, so a product rounds as the dense one could. `rough` is the matrix in float32."""

    def __init__(self, matrix: Array, rough: Array) -> None:
        self._dense = {rough.dtype: rough, matrix.dtype: matrix}
        self._grouped: tuple[_Grouped, _Grouped] | None = None
        if matrix.size > _SMALL and (used := matrix != 0).mean() < _WORTHWHILE**2:
            # Rows of about one width, in the order of their first column, run across the image line by line.
            rows = np.lexsort((used.argmax(axis=1), np.log2(used.sum(axis=1) + 1) // 2))
            columns = np.argsort(used[rows].argmax(axis=0), kind="stable")
            forward, backward = _Grouped(matrix, used, rows), _Grouped(matrix.T, used.T, columns)
            if forward.size + backward.size < 2 * _WORTHWHILE * matrix.size:
                self._grouped = forward, backward

    def forward(self, values: Array) -> Array:
        return np.asarray((self._grouped[0] if self._grouped else self._dense[values.dtype]) @ values)

    def backward(self, weights: Array) -> Array:
        return np.asarray((self._grouped[1] if self._grouped else self._dense[weights.dtype].T) @ weights)
