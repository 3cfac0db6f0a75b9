"""Splitting on a query's clauses only when a point breaks one, as in lazy SMT solving (Barrett et al., 2002).

Multiplying out all disjunctions can give more cases than fit in memory. So some formulas are deferred: a proof without
them is a proof with them. When a point solves the rest but breaks a deferred clause, each way in which that clause can
hold is searched in turn, depth first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce

from vnnkit.query.analysis.region import affordable
from vnnkit.query.tree import Compare, Formula, Or, Table
from vnnkit.verifier.candidates import BrokenClause
from vnnkit.verifier.results import Found, Open, Refutation, graver
from vnnkit.verifier.tree import ClauseSplit

Decision = Refutation | Found | Open
# Decides the query from the formulas that are assumed on this branch, and those that are still deferred.
Decide = Callable[[Sequence[Formula], Sequence[Formula]], Decision]


@dataclass
class _Branching:
    """A clause that is being split, below the options `chosen`. `decisions` grows to one for each of its options."""

    split: ClauseSplit
    chosen: tuple[Formula, ...]
    deferred: list[Formula]
    decisions: list[Refutation | Open] = field(default_factory=list)

    def next_option(self) -> Formula | None:
        options = self.split.options
        return options[len(self.decisions)] if len(self.decisions) < len(options) else None


def search_clauses(decide: Decide, deferred: Sequence[Formula]) -> Decision:
    """What is found is a witness of the whole query."""
    return _ClauseSearch(decide, deferred).run()


class _ClauseSearch:
    def __init__(self, decide: Decide, deferred: Sequence[Formula]) -> None:
        self._decide, self._deferred = decide, deferred
        self._options_of = cache(_options_of)
        # What became of an option with no other one assumed. None if that led to more clauses.
        self._alone: dict[Formula, Refutation | Open | None] = {}

    def run(self) -> Decision:
        stack: list[_Branching] = []
        chosen: tuple[Formula, ...] = ()
        deferred = list(self._deferred)
        while True:
            decision = self._known(chosen) or self._decide_under(chosen, deferred)
            if isinstance(decision, Found):
                if not isinstance(decision.evidence, BrokenClause):
                    return decision
                stack.append(self._branching(decision.evidence, chosen, deferred))
            elif not stack:
                return decision
            else:
                if len(chosen) > 1 and (overall := self._try_alone(stack[-1].split, chosen[-1], decision)):
                    return overall
                stack[-1].decisions.append(decision)
            while (option := stack[-1].next_option()) is None:
                finished = stack.pop()
                joined = _joined(finished.split, finished.decisions)
                if not stack:
                    return joined
                stack[-1].decisions.append(joined)
            chosen, deferred = (*stack[-1].chosen, option), [*_clauses_within(option), *stack[-1].deferred]

    def _decide_under(self, chosen: Sequence[Formula], deferred: Sequence[Formula]) -> Decision:
        return self._decide([formula for option in chosen for formula in affordable([option], 1)[0]], deferred)

    def _known(self, chosen: Sequence[Formula]) -> Refutation | Open | None:
        """What holds for one of these options alone also holds for all of them together."""
        return next(filter(None, map(self._alone.get, chosen)), None)

    def _branching(self, broken: BrokenClause, chosen: tuple[Formula, ...], deferred: list[Formula]) -> _Branching:
        """The option that the point missed by least comes first."""

        def missed_by(option: Formula) -> float:
            return getattr(broken.evaluation.failure(option), "margin", 0)

        options = sorted(self._options_of(broken.clause), key=missed_by)
        rest = [clause for clause in deferred if clause is not broken.clause]
        return _Branching(ClauseSplit(broken.clause, options), chosen, rest)

    def _try_alone(self, split: ClauseSplit, option: Formula, under_others: Refutation | Open) -> Decision | None:
        """Search a failed option by itself, so that it need not fail again under every other choice.

        Returns the decision for the whole query, if this settles it.
        """
        if split.clause not in self._deferred or option in self._alone:
            return None
        rest = [clause for clause in self._deferred if clause is not split.clause]
        alone = self._decide_under([option], [*_clauses_within(option), *rest])
        self._alone[option] = None
        if isinstance(alone, Found):
            return None if isinstance(alone.evidence, BrokenClause) else alone
        if isinstance(alone, Refutation) or isinstance(under_others, Open):
            self._alone[option] = alone
        decisions = list(filter(None, map(self._alone.get, split.options)))
        return _joined(split, decisions) if len(decisions) == len(split.options) else None


def _joined(split: ClauseSplit, decisions: Sequence[Refutation | Open]) -> Refutation | Open:
    if doubts := [decision for decision in decisions if isinstance(decision, Open)]:
        return reduce(graver, doubts)
    return Refutation.of_options(split, [decision for decision in decisions if isinstance(decision, Refutation)])


def _clauses_within(option: Formula) -> list[Formula]:
    """The option's conjuncts that have alternatives of their own."""
    return affordable([option], 1)[1]


def _options_of(clause: Formula) -> list[Formula]:
    """The ways in which the clause can hold. A comparison is a clause only if it is `!=`."""
    if isinstance(clause, Compare):
        return [replace(clause, relation="<"), replace(clause, relation=">")]
    if isinstance(clause, Table):
        return [clause.conjunction(group) for group in range(len(clause.starts) - 1)]
    assert isinstance(clause, Or)
    return list(clause.operands)
