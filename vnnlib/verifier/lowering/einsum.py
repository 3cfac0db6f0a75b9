"""Einsum, as onnxruntime computes it: a product of matrices for each further operand, from left to right."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import Steps, steps_of

# An axis under the ellipsis is named by its place from the right, as a negative number.
Label = str | int


class _Term(NamedTuple):
    value: Value
    labels: list[Label]

    def grouped(self, *groups: list[Label]) -> Value:
        """With an axis for each group of labels."""
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        ordered = self.value.transpose([self.labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _labels(subscripts: str, rank: int) -> list[Label]:
    before, _, after = subscripts.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _spread(value: Value, labels: list[Label], sizes: dict[Label, int]) -> _Term:
    """With axes of size 1 broadcast, and the diagonal where a label repeats."""
    distinct = list(dict.fromkeys(labels))
    grids = dict(zip(distinct, np.indices([sizes[label] for label in distinct]), strict=True))
    index = tuple(np.minimum(grids[label], size - 1) for label, size in zip(labels, value.shape, strict=True))
    return _Term(value[index] if labels else value, distinct)


def _summed(do: Steps, term: _Term, needed: list[Label]) -> _Term:
    kept = [label for label in term.labels if label in needed]
    dropped = [label for label in term.labels if label not in needed]
    if not dropped:
        return term
    value = term.grouped(*([label] for label in kept), dropped)
    return _Term(do.total(value if isinstance(value, View) else do.call.build.variable(value)), kept)


def _contracted(do: Steps, left: _Term, right: _Term, needed: list[Label], sizes: dict[Label, int]) -> _Term:
    left, right = _summed(do, left, [*needed, *right.labels]), _summed(do, right, [*needed, *left.labels])
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label in right.labels and label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    product = do("MatMul", left.grouped(batch, rows, inner), right.grouped(batch, inner, columns))
    labels = [*batch, *rows, *columns]
    return _Term(product.reshape([sizes[label] for label in labels]), labels)


def _einsum(call: Call) -> Value:
    do = steps_of(call)
    given, arrow, wanted = call.attribute("equation").replace(" ", "").partition("->")
    labels = [_labels(subscripts, len(call[place].shape)) for place, subscripts in enumerate(given.split(","))]
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        wanted = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    output = _labels(wanted, len(call.shape))
    sizes: dict[Label, int] = {}
    for place, own in enumerate(labels):
        for label, size in zip(own, call[place].shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 1))
    result, *others = (_spread(call[place], own, sizes) for place, own in enumerate(labels))
    for place, term in enumerate(others):
        later = [label for each in others[place + 1 :] for label in each.labels]
        result = _contracted(do, result, term, [*output, *later], sizes)
    return _summed(do, result, output).grouped(*([label] for label in output))


OPERATORS: dict[str, Lower] = {"Einsum": _einsum}
