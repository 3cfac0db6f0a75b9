"""Walking a certificate's tree, many nodes at a time. Each region holds every solution that its path allows."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from vnnkit.certificate.bounds import Entries, Relaxation
from vnnkit.certificate.exact import refutes
from vnnkit.certificate.format import Certificate, End, Hint, Refresh, ranges
from vnnkit.certificate.network import Layer
from vnnkit.certificate.statement import Statement
from vnnkit.query.tree import Array

# Numbers in the bounds of a batch of regions, and in the coefficients that one thread works on.
_BATCH_CELLS, _PIECE_CELLS = 1_000_000, 400_000


class InvalidError(Exception):
    """The certificate does not fit this query and these models."""


class Regions(NamedTuple):
    """One a column: bounds on the variables, and the option that is taken of each disjunction, or -1."""

    lower: Array
    upper: Array
    taken: Array

    def take(self, columns: Array) -> "Regions":
        return Regions(*(part.take(columns, axis=1) for part in self))


class OpenLeaf(NamedTuple):
    node: int
    bound: float
    region: Regions


class Checker:
    """`tick` is called often, with the number of nodes that are done, and may raise to stop the work."""

    def __init__(
        self, statement: Statement, certificate: Certificate, pool: Executor, tick: Callable[[int], None]
    ) -> None:
        self._statement, self._network, self._certificate = statement, statement.network, certificate
        self._nodes, self._pool, self._tick, self._done = certificate.nodes, pool, tick, 0
        for name in certificate.layers:
            _require(name in self._network.named, f"the models have no activation {name}")
        spans = [slice(0, self._network.inputs), *(self._network.named[name].neurons for name in certificate.layers)]
        self._variables = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        self._terms = int(certificate.cuts["hints"].max(initial=0)) * int(statement.lengths.max(initial=0) + 1)
        cells = self._network.elements + len(statement.parent) + self._network.inputs * int(self._nodes["cuts"].max())
        self._batch = max(_BATCH_CELLS // cells, 8)

    def open_leaves(self) -> Iterator[OpenLeaf]:
        """The leaves that are not refuted. The certificate is valid if there is none."""
        first, taken = np.zeros(1, np.int64), np.where(np.arange(len(self._statement.parent)) == 0, 0, -1)
        root = Regions(*self._statement.root(), taken[:, None])
        for nodes, bounds, regions, _ in self._leaves(first, root, first, None):
            for column in np.flatnonzero(~(bounds > 0)):
                yield OpenLeaf(int(nodes[column]), float(bounds[column]), regions.take(np.array([column])))

    def _leaves(
        self, roots: Array, regions: Regions, columns: Array, goals: Entries | None
    ) -> Iterator[tuple[Array, Array, Regions, Array]]:
        """Batches of the leaves of these trees, which start from those columns: nodes, bounds, regions and trees.

        A bound is on the tree's goal. Without goals it is on zero, so that a positive one refutes the region.
        """
        stack: list[Any] = (
            [(regions, columns, roots, np.full(len(roots), -1), np.arange(len(roots)))] if len(roots) else []
        )
        while stack:
            regions, *waiting = stack.pop()
            if len(waiting[0]) > self._batch:
                stack.append((regions, *(part[self._batch :] for part in waiting)))
            columns, nodes, parents, trees = (part[: self._batch] for part in waiting)
            regions = self._branch(regions.take(columns), nodes, parents)
            # Regions that are taken together share one bound on their rounding, which must not be another's infinity.
            is_finite = np.isfinite(regions.upper - regions.lower)
            kinds = 2 * is_finite[: self._network.inputs].all(axis=0)
            kinds += is_finite.all(axis=0) | (self._nodes["refresh"][nodes] == Refresh.BOTH)
            if (kinds != kinds[0]).any():
                groups = (np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
                stack += [(regions, own, nodes[own], np.full(len(own), -1), trees[own]) for own in groups]
                continue
            bounds = self._visit(nodes, regions, goals and Entries(*(part[trees] for part in goals)))
            self._done += len(nodes)
            ends = np.isin(self._nodes["end"][nodes], (End.LEAF, End.EXACT)) | (bounds == np.inf)
            yield nodes[ends], bounds[ends], regions.take(np.flatnonzero(ends)), trees[ends]
            inner = np.flatnonzero(~ends)
            owners, children = ranges(
                self._first_branch(nodes[inner]), self._branch_counts(nodes[inner], regions.take(inner))
            )
            if len(children):
                stack.append((regions, inner[owners], children, nodes[inner[owners]], trees[inner[owners]]))

    def _first_branch(self, nodes: Array) -> Array:
        return np.asarray(self._certificate.first_child[nodes] + self._nodes["lemmas"][nodes])

    def _branch_counts(self, nodes: Array, regions: Regions) -> Array:
        """Makes sure that the branches of each node cover its region."""
        statement, records, counts = self._statement, self._nodes[nodes], np.full(len(nodes), 2)
        columns = np.flatnonzero(records["end"] == End.DISJUNCTION)
        disjunctions = _known(records["subject"][columns], len(statement.parent), "a disjunction")
        _require(self._holds(statement.parent[disjunctions], regions, columns), "a disjunction is not asserted")
        counts[columns] = np.diff(statement.first_option)[disjunctions]
        for node in nodes[counts != records["branches"]][:1]:
            raise InvalidError(f"node {node} does not have one branch for each side or operand")
        return counts

    def _holds(self, options: Array, regions: Regions, columns: Array) -> bool:
        return bool((regions.taken[self._statement.disjunction_of[options], columns] == options).all())

    def _branch(self, regions: Regions, nodes: Array, parents: Array) -> Regions:
        """Narrow the parents' regions to those of their branches."""
        records, place = self._nodes[parents], nodes - self._first_branch(parents)
        for side, bounds, narrow in ((0, regions.upper, np.minimum), (1, regions.lower, np.maximum)):
            columns = np.flatnonzero((parents >= 0) & (records["end"] == End.SPLIT) & (place == side))
            narrow.at(bounds, (self._variable(records["subject"][columns]), columns), records["value"][columns])
        columns = np.flatnonzero((parents >= 0) & (records["end"] == End.DISJUNCTION))
        options = self._statement.first_option[records["subject"][columns]] + place[columns]
        regions.taken[records["subject"][columns], columns] = options
        lower, upper = regions.lower[:, columns], regions.upper[:, columns]
        self._statement.take(options, lower, upper)
        regions.lower[:, columns], regions.upper[:, columns] = lower, upper
        return regions

    def _variable(self, numbers: Any) -> Array:
        return np.asarray(self._variables[_known(numbers, len(self._variables), "a variable")])

    def _visit(self, nodes: Array, regions: Regions, goals: Entries | None) -> Array:
        """Narrow the regions as their nodes ask. Returns their bounds, which are infinite where they are refuted."""
        self._tick(self._done)
        records, bounds = self._nodes[nodes], np.full(len(nodes), -np.inf)
        _require(goals is None or not records["lemmas"].any(), "a lemma has lemmas")
        relaxation = Relaxation(self._network, regions.lower, regions.upper, self._terms)
        if records["refresh"].any():
            self._refresh(records["refresh"], regions, relaxation)
        if records["lemmas"].any():
            self._prove_lemmas(nodes, regions, relaxation)
        kept: list[Entries] = []
        lines = np.zeros((records["cuts"].max(), self._network.inputs + 1, len(nodes)))
        for turn in range(len(lines)):
            columns = np.flatnonzero((records["cuts"] > turn) & (bounds < np.inf))
            cuts = self._certificate.first_cut[nodes[columns]] + turn
            line = self._cut(cuts, regions, columns, relaxation, goals, lines[: 0 if goals else turn], kept)
            least = relaxation.least(line, columns)
            bounds[columns] = np.maximum(bounds[columns], least)
            if goals is None:
                lines[turn][:, columns] = line
                relaxation.clip(line, least, columns)
                bounds[bounds > 0] = np.inf
        bounds[(regions.lower > regions.upper).any(axis=0)] = np.inf
        for column in np.flatnonzero((records["end"] == End.EXACT) & (bounds < np.inf)):
            weights, prices = self._certificate.exact[records["subject"][column]]
            self._atoms(list(weights), regions, column)
            prices = dict(zip(self._variable(list(prices)).tolist(), prices.values(), strict=True))
            if refutes(self._statement, weights, prices, regions.lower[:, column], regions.upper[:, column]):
                bounds[column] = np.inf
        for variables, columns, values in kept:
            np.minimum.at(regions.lower, (variables, columns), values)
            np.maximum.at(regions.upper, (variables, columns), values)
        return bounds

    def _atoms(self, numbers: Any, regions: Regions, columns: Any) -> Array:
        atoms = _known(numbers, len(self._statement.atoms), "an atom")
        _require(self._holds(self._statement.option_of[atoms], regions, columns), "an atom is not asserted")
        return atoms

    def _refresh(self, refresh: Array, regions: Regions, relaxation: Relaxation) -> None:
        """Bound each neuron that is not linear by back-substitution with the default slopes."""
        for layer in relaxation.layers(by_intervals=refresh == Refresh.BOTH):
            is_open = (regions.lower[layer.neurons] < 0) & (regions.upper[layer.neurons] > 0)
            is_wanted = (is_open | (layer.function != "Relu")) & (refresh != Refresh.NONE)
            places, columns = (np.repeat(part, 2) for part in np.nonzero(is_wanted))
            both = Entries(places, columns, np.tile([1.0, -1.0], len(places) // 2))
            _narrow(regions, layer, both, self._default_bounds(relaxation, layer, both))

    def _prove_lemmas(self, nodes: Array, regions: Regions, relaxation: Relaxation) -> None:
        """The leaves of a lemma's tree cover the region, so the least of their bounds holds in all of it."""
        owners, lemmas = ranges(self._certificate.first_child[nodes], self._nodes["lemmas"][nodes])
        goals, signs = self._variable(self._nodes["goal"][lemmas]), self._nodes["sign"][lemmas].astype(float)
        for layer in relaxation.layers(by_intervals=self._nodes["lemmas"][nodes] > 0):
            own = np.flatnonzero((goals >= layer.neurons.start) & (goals < layer.neurons.stop))
            wanted = Entries(goals[own] - layer.neurons.start, owners[own], signs[own])
            objective, proved = wanted._replace(rows=layer.index[wanted.rows]), np.full(len(own), np.inf)
            for _, bounds, _, trees in self._leaves(lemmas[own], regions, owners[own], objective):
                np.minimum.at(proved, trees, bounds)
            _narrow(regions, layer, wanted, proved)

    def _default_bounds(self, relaxation: Relaxation, layer: Layer, wanted: Entries) -> Array:
        def bound(piece: slice) -> Array:
            places, columns, signs = (part[piece] for part in wanted)
            objective = Entries(layer.index[places], np.arange(len(places)), signs)
            return relaxation.least(relaxation.substitute(columns, objective, {}), columns)

        return np.concatenate(self._spread(bound, len(wanted.rows), layer.span.start))

    def _spread(self, work: Callable[[slice], Array], count: int, elements: int) -> list[Array]:
        def guarded(piece: slice) -> Array:
            self._tick(self._done)
            with np.errstate(all="ignore"):
                return work(piece)

        step = max(_PIECE_CELLS // elements, 16)
        pieces = [slice(start, start + step) for start in range(0, count, step)]
        return list(self._pool.map(guarded, pieces)) if len(pieces) > 1 else [guarded(slice(count))]

    def _cut(
        self,
        cuts: Array,
        regions: Regions,
        columns: Array,
        relaxation: Relaxation,
        goals: Entries | None,
        earlier: Array,
        kept: list[Entries],
    ) -> Array:
        """A linear function of the inputs for each cut, that stays below the goal, or zero, at the solutions."""
        statement, certificate = self._statement, self._certificate

        def line(piece: slice) -> Array:
            own = columns[piece]
            owners, rows = ranges(certificate.first_hint[cuts[piece]], certificate.cuts["hints"][cuts[piece]])
            kinds, index, values = (certificate.hints[field][rows] for field in ("kind", "index", "value"))
            hints = {kind: Entries(*(part[kinds == kind] for part in (index, owners, values))) for kind in Hint}
            weights, shares = hints.pop(Hint.WEIGHT), hints.pop(Hint.SHARE)
            atoms = self._atoms(weights.rows, regions, own[weights.columns])
            which, terms = ranges(statement.first_term[atoms], statement.lengths[atoms])
            parts = [
                (statement.elements[terms], weights.columns[which], weights.values[which] * statement.factors[terms])
            ]
            parts += [(goals.rows[own], np.arange(len(own)), goals.values[own])] if goals else []
            hints = {kind: each._replace(rows=self._variable(each.rows)) for kind, each in hints.items()}
            kept.append(hints[Hint.KEEP]._replace(columns=own[hints[Hint.KEEP].columns]))
            result = relaxation.substitute(own, Entries(*map(np.concatenate, zip(*parts, strict=True))), hints)
            constants = weights.values * statement.constants[atoms]
            np.add.at(result[-1], weights.columns, constants - relaxation.gamma * np.abs(constants))
            shared = (
                earlier[_known(shares.rows, len(earlier), "a cut"), :, own[shares.columns]] * shares.values[:, None]
            )
            shared[:, -1] -= relaxation.gamma * np.abs(shared) @ np.append(relaxation.reach[: self._network.inputs], 1)
            np.add.at(result.T, shares.columns, shared)
            return result

        return np.hstack(self._spread(line, len(cuts), self._network.elements))


def _narrow(regions: Regions, layer: Layer, wanted: Entries, proved: Array) -> None:
    """Each of the wanted neurons, times its sign, is at least what was proved."""
    for sign, bounds, narrow in ((1, regions.lower, np.fmax), (-1, regions.upper, np.fmin)):
        own = wanted.values == sign
        narrow.at(bounds[layer.neurons], (wanted.rows[own], wanted.columns[own]), sign * proved[own])


def _known(numbers: Any, count: int, what: str) -> Array:
    _require((np.asarray(numbers) < count).all(), f"it names {what} that does not exist")
    return np.asarray(numbers, np.int64)


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise InvalidError(complaint)
