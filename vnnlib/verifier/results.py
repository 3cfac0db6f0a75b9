"""What a search returns: proved, found or open. Only running out of time is an exception."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.tree import CaseSplit, ClauseSplit, Tree


@dataclass(frozen=True, eq=False)
class Proved:
    """The cases with these numbers have no solution."""

    is_final: ClassVar[bool] = False
    cases: Array
    tree: Tree

    @staticmethod
    def by(method: str, cases: Array, **hints: Any) -> Proved:
        """A proof whose tree is a single leaf."""
        return Proved(cases, Tree(method=method, hints=hints))


@dataclass(frozen=True, eq=False)
class Found:
    """The caller confirmed a solution. The engine hands its `evidence` back unread."""

    is_final: ClassVar[bool] = True
    evidence: Any


class Outlook(IntEnum):
    """What is left to do about something open."""

    UNFINISHED = 0
    """More work, or another method, may settle it."""
    STUCK = 1
    """Nothing settles this part, but another part may still hold a solution."""
    HOPELESS = 2
    """Going on with this search will settle nothing."""


@dataclass(frozen=True)
class Open:
    reason: str
    outlook: Outlook = Outlook.STUCK

    @property
    def is_final(self) -> bool:
        return self.outlook is Outlook.HOPELESS


Result = Proved | Found | Open

NOTHING_FOUND = Open("no solution was found, and none was ruled out", Outlook.UNFINISHED)


def graver(first: Open, second: Open) -> Open:
    """The one to report. The first wins a tie, unless it says nothing."""
    return second if first is NOTHING_FOUND or second.outlook > first.outlook else first


def combine(cases: Array, results: Iterable[Result]) -> Result:
    """The result for all these cases, which is proved only if each of them is in some proof.

    Nothing is drawn from `results` after a final one, so a generator of searches stops there.
    """
    proofs, doubt = list[Proved](), NOTHING_FOUND
    for result in results:
        if result.is_final:
            return result
        if isinstance(result, Open):
            doubt = graver(doubt, result)
        elif isinstance(result, Proved) and len(result.cases):
            proofs.append(result)
    groups = [proof.cases for proof in proofs]
    if not np.isin(cases, np.concatenate([cases[:0], *groups])).all():
        return doubt
    if not proofs:
        return Proved.by("no case", cases)
    if len(proofs) == 1:
        return Proved(cases, proofs[0].tree)
    return Proved(cases, Tree(CaseSplit(groups), [proof.tree for proof in proofs]))


@dataclass(frozen=True, eq=False)
class Refutation:
    """A proof that covers every one of a formula's `case_count` cases. It cannot be made from less."""

    case_count: int
    proof: Proved

    def __post_init__(self) -> None:
        if not np.isin(np.arange(self.case_count), self.proof.cases).all():
            raise ValueError("the proof leaves out a case")

    @property
    def tree(self) -> Tree:
        return self.proof.tree

    @staticmethod
    def by(method: str) -> Refutation:
        """For a method that takes the whole formula as one case."""
        return Refutation(1, Proved.by(method, np.arange(1)))

    @staticmethod
    def of_options(split: ClauseSplit, refutations: Sequence[Refutation]) -> Refutation:
        """From one refutation for each option of a clause."""
        tree = Tree(split, [refutation.tree for refutation in refutations])
        return Refutation(len(split.options), Proved(np.arange(len(refutations)), tree))
