"""The proofs of the neurons' bounds, which are kept only when a certificate is wanted.

A checker repeats the first pass over the network by itself. Each bound that took more than that needs its proof.
Only the best proof of each bound is kept: multipliers that were good under looser bounds stay good under tighter ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.tree import Tree

_KEPT_BITS = 11


class Lemma(NamedTuple):
    """`sign * z >= bound`, where `z` enters that element of the node. The tree's leaves have multipliers."""

    node: Unary
    element: int
    sign: int
    bound: float
    tree: Tree


class Lemmas(dict[tuple[Unary, int, int], Lemma]):
    def offer(self, node: Unary, elements: Array, bounds: Array, trees: Sequence[Tree]) -> None:
        """`bounds` and `trees` are for the elements, and then for their negatives."""
        keys = [(node, element, sign) for sign in (1, -1) for element in elements.tolist()]
        for key, bound, tree in zip(keys, bounds.tolist(), trees, strict=True):
            if key not in self or bound > self[key].bound:
                self[key] = Lemma(*key, bound, tree)


def shortened(multipliers: Array) -> Array:
    """With few significant bits, which halves a certificate. Any multipliers give a valid bound."""
    mantissas, exponents = np.frexp(multipliers)
    return np.asarray(np.ldexp(np.rint(np.ldexp(mantissas, _KEPT_BITS)), exponents - _KEPT_BITS))
