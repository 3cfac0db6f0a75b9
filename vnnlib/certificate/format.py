"""The tables of a certificate, which spec/certificate.md specifies. Only well-formed ones can be made."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from vnnkit import spec
from vnnkit.query.tree import Array

SUFFIX, LARGEST_HINT = ".vnncert", 1e50
Refresh = IntEnum("Refresh", ["NONE", "SUBSTITUTE", "BOTH"], start=0)
End = IntEnum("End", ["LEAF", "SPLIT", "DISJUNCTION", "EXACT"], start=0)
Hint = IntEnum("Hint", ["WEIGHT", "SHARE", "SLOPE", "MULTIPLIER", "PRICE", "KEEP"], start=0)
_PREPARATION = [("goal", "<u4"), ("sign", "i1"), ("refresh", "u1"), ("lemmas", "<u4"), ("cuts", "<u4")]
NODE = np.dtype([*_PREPARATION, ("end", "u1"), ("subject", "<u4"), ("value", "<f8"), ("branches", "<u4")])
CUT = np.dtype([("hints", "<u4")])
HINT = np.dtype([("kind", "u1"), ("index", "<u4"), ("value", "<f8")])


class MalformedError(Exception):
    """This is no certificate, for any query."""


@dataclass
class Certificate:
    """Nodes are in breadth-first order. Each entry of `exact` has whole multipliers for atoms, and for variables."""

    layers: list[tuple[str, str, int]]
    nodes: Array
    cuts: Array
    hints: Array
    exact: list[tuple[dict[int, int], dict[int, int]]]

    def __post_init__(self) -> None:
        nodes, kinds, values = self.nodes, self.hints["kind"], self.hints["value"]
        self.first_child = 1 + starts(nodes["lemmas"].astype(np.int64) + nodes["branches"])
        self.first_cut, self.first_hint = starts(nodes["cuts"]), starts(self.cuts["hints"])
        require(self.first_child[-1] == len(nodes), "the nodes do not form one tree: one is missing, or left over")
        require(self.first_cut[-1] == len(self.cuts) and self.first_hint[-1] == len(kinds), "a count is wrong")
        within("certificate-cuts", nodes["cuts"].max())
        depth, reached = 0, 1
        while reached < len(nodes):
            require(self.first_child[reached] > reached, "the nodes do not form one tree: some have no parent")
            depth, reached = depth + 1, self.first_child[reached]
            within("certificate-depth", depth)
        is_known = (nodes["refresh"] <= max(Refresh)) & (nodes["end"] <= max(End)) & np.isin(nodes["sign"], (-1, 0, 1))
        require(is_known.all() and (kinds <= max(Hint)).all(), "a node or a hint is of an unknown kind")
        is_sized = np.isfinite(nodes["value"]).all() and (np.abs(values) <= LARGEST_HINT).all()
        require(is_sized, "a number is NaN, infinite or too large")
        least = min((weight for weights, _ in self.exact for weight in weights.values()), default=0)
        require(least >= 0 and (values[kinds <= Hint.SHARE] >= 0).all(), "the multiplier of an inequality is negative")
        require((nodes["subject"][nodes["end"] == End.EXACT] < len(self.exact)).all(), "an exact leaf is missing")
        require(len(set(self.layers)) == len(self.layers), "a layer is listed twice")


def starts(counts: Array) -> Array:
    """Where each of some lists begins when they are joined, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(firsts: Array, counts: Array) -> tuple[Array, Array]:
    """For all the ranges `first, ..., first + count - 1` joined: which range each number is from, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, (firsts - starts(counts)[:-1])[owners] + np.arange(len(owners))


def within(limit: str, count: int) -> None:
    require(count <= spec.limit(limit), spec.limit_message(limit))


def require(condition: Any, complaint: str, fault: type[Exception] = MalformedError) -> None:
    if not condition:
        raise fault(complaint)
