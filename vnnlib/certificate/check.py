"""Walking a certificate's tree, many nodes at a time. Each region holds every solution that its path allows."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vnnkit.certificate.bounds import Bounder, Entries
from vnnkit.certificate.exact import refutes
from vnnkit.certificate.format import Certificate, End, Hint, Refresh, ranges, require
from vnnkit.certificate.network import Neurons
from vnnkit.certificate.statement import Assertions
from vnnkit.query.tree import Array

# Numbers in the bounds of a batch of regions, and in the coefficients that one thread works on.
_BATCH_CELLS, _PIECE_CELLS = 1_000_000, 400_000
Tick = Callable[[int], None]


class InvalidError(Exception):
    """The certificate does not fit this query and these models."""


class Domains(NamedTuple):
    """One a column: bounds on the variables, and the option that is taken of each disjunction, or -1."""

    lower: Array
    upper: Array
    taken: Array

    def take(self, columns: Array) -> "Domains":
        return Domains(*(part.take(columns, axis=1) for part in self))


class OpenLeaf(NamedTuple):
    node: int
    bound: float
    region: Domains


class _Batch(NamedTuple):
    """Regions whose cuts are being made. `lines` is (cut, input, region), and `kept` collects hints of that kind."""

    regions: Domains
    bounder: Bounder
    goals: Entries | None
    lines: Array
    kept: list[Entries]


class Checker:
    """`tick` is called often, with the number of nodes that are done, and may raise to stop the work."""

    def __init__(self, statement: Assertions, certificate: Certificate, pool: Executor, tick: Tick) -> None:
        self._statement, self._network, self._certificate = statement, statement.network, certificate
        self._nodes, self._pool, self._tick, self._done = certificate.nodes, pool, tick, 0
        for name in certificate.layers:
            require(name in self._network.named, f"the models have no activation {name}", InvalidError)
        spans = [slice(0, self._network.inputs), *(self._network.named[name].neurons for name in certificate.layers)]
        self._variables = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        self._first_branch = certificate.first_child[:-1] + self._nodes["lemmas"]
        self._terms = int(certificate.cuts["hints"].max(initial=0)) * int(statement.lengths.max(initial=0) + 1)
        cells = self._network.elements + len(statement.parent) + self._network.inputs * int(self._nodes["cuts"].max())
        self._batch = max(_BATCH_CELLS // cells, 8)

    def open_leaves(self) -> Iterator[OpenLeaf]:
        """The leaves that are not refuted. The certificate is valid if there is none."""
        first, taken = np.zeros(1, np.int64), np.where(np.arange(len(self._statement.parent)) == 0, 0, -1)
        root = Domains(*self._statement.root(), taken[:, None])
        for nodes, bounds, regions, _ in self._leaves(first, root, first, None):
            for column in np.flatnonzero(~(bounds > 0)):
                yield OpenLeaf(int(nodes[column]), float(bounds[column]), regions.take(np.array([column])))

    def _leaves(
        self, roots: Array, regions: Domains, columns: Array, goals: Entries | None
    ) -> Iterator[tuple[Array, Array, Domains, Array]]:
        """Batches of the leaves of these trees, which start from those columns: nodes, bounds, regions and trees.

        A bound is on the tree's goal. Without goals it is on zero, so that a positive one refutes the region.
        """
        stack: list[Any] = [(regions, columns, roots, np.full(len(roots), -1), np.arange(len(roots)))]
        while stack:
            regions, *waiting = stack.pop()
            if len(waiting[0]) > self._batch:
                stack.append((regions, *(part[self._batch :] for part in waiting)))
            columns, nodes, parents, trees = (part[: self._batch] for part in waiting)
            if not len(nodes):
                continue
            regions = self._branch(regions.take(columns), nodes, parents)
            bounds = self._visit(nodes, regions, goals and Entries(*(part[trees] for part in goals)))
            self._done += len(nodes)
            ends = np.isin(self._nodes["end"][nodes], (End.LEAF, End.EXACT)) | (bounds == np.inf)
            yield nodes[ends], bounds[ends], regions.take(np.flatnonzero(ends)), trees[ends]
            owners, children = ranges(self._first_branch[nodes], self._branch_counts(nodes, regions, ends))
            stack.append((regions, owners, children, nodes[owners], trees[owners]))

    def _branch_counts(self, nodes: Array, regions: Domains, ends: Array) -> Array:
        """Makes sure that the branches of each node cover its region."""
        statement, records, counts = self._statement, self._nodes[nodes], np.where(ends, 0, 2)
        columns = np.flatnonzero((records["end"] == End.DISJUNCTION) & ~ends)
        disjunctions = _known(records["subject"][columns], len(statement.parent), "a disjunction")
        self._require_taken(statement.parent[disjunctions], regions, columns)
        counts[columns] = np.diff(statement.first_option)[disjunctions]
        wrong = nodes[(counts != records["branches"]) & ~ends].tolist()
        require(
            not wrong, f"node {min(wrong, default=0)} does not have one branch for each side or operand", InvalidError
        )
        return counts

    def _require_taken(self, options: Array, regions: Domains, columns: Any) -> None:
        is_taken = regions.taken[self._statement.disjunction_of[options], columns] == options
        require(is_taken.all(), "it uses a formula in a branch where that is not asserted", InvalidError)

    def _branch(self, regions: Domains, nodes: Array, parents: Array) -> Domains:
        """Narrow the parents' regions to those of their branches. A root has the parent -1."""
        records, place = self._nodes[parents], nodes - self._first_branch[parents]
        for side, bounds, narrow in ((0, regions.upper, np.minimum), (1, regions.lower, np.maximum)):
            columns = np.flatnonzero((parents >= 0) & (records["end"] == End.SPLIT) & (place == side))
            narrow.at(bounds, (self._variable(records["subject"][columns]), columns), records["value"][columns])
        columns = np.flatnonzero((parents >= 0) & (records["end"] == End.DISJUNCTION))
        options = self._statement.first_option[records["subject"][columns]] + place[columns]
        regions.taken[records["subject"][columns], columns] = options
        self._statement.take(options, regions.lower, regions.upper, columns)
        return regions

    def _variable(self, numbers: Any) -> Array:
        return np.asarray(self._variables[_known(numbers, len(self._variables), "a variable")])

    def _visit(self, nodes: Array, regions: Domains, goals: Entries | None) -> Array:
        """Narrow the regions as their nodes ask. Returns their bounds, which are infinite where they are refuted."""
        self._tick(self._done)
        records, bounds = self._nodes[nodes], np.full(len(nodes), -np.inf)
        require(goals is None or not records["lemmas"].any(), "a lemma has lemmas", InvalidError)
        bounder = Bounder(self._network, regions.lower, regions.upper, self._terms)
        if records["refresh"].any():
            self._refresh(records["refresh"], regions, bounder)
        if records["lemmas"].any():
            self._prove_lemmas(nodes, regions, bounder)
        # A cut that is not made yet, or belongs to a lemma, counts as zero in a share.
        lines = np.zeros((records["cuts"].max(), self._network.inputs + 1, len(nodes)))
        cut = partial(self._cut, batch=(batch := _Batch(regions, bounder, goals, lines, [])))
        for turn in range(len(lines)):
            columns = np.flatnonzero((records["cuts"] > turn) & (bounds < np.inf))
            line = self._spread(
                cut, self._network.elements, self._certificate.first_cut[nodes[columns]] + turn, columns
            )
            least = bounder.least(line, columns)
            bounds[columns] = np.maximum(bounds[columns], least)
            if goals is None:
                lines[turn][:, columns] = line
                bounder.clip(line, least, columns)
                bounds[bounds > 0] = np.inf
        bounds[(regions.lower > regions.upper).any(axis=0)] = np.inf
        for column in np.flatnonzero((records["end"] == End.EXACT) & (bounds < np.inf)):
            weights, prices = self._certificate.exact[records["subject"][column]]
            self._atoms(list(weights), regions, column)
            prices = dict(zip(self._variable(list(prices)).tolist(), prices.values(), strict=True))
            if refutes(self._statement, weights, prices, regions.lower[:, column], regions.upper[:, column]):
                bounds[column] = np.inf
        for variables, columns, values in batch.kept:
            np.minimum.at(regions.lower, (variables, columns), values)
            np.maximum.at(regions.upper, (variables, columns), values)
        return bounds

    def _atoms(self, numbers: Any, regions: Domains, columns: Any) -> Array:
        atoms = _known(numbers, len(self._statement.atoms), "an atom")
        self._require_taken(self._statement.option_of[atoms], regions, columns)
        return atoms

    def _refresh(self, refresh: Array, regions: Domains, bounder: Bounder) -> None:
        """Bound each neuron that is not linear by back-substitution with the default slopes."""
        for layer in bounder.layers(by_intervals=refresh == Refresh.BOTH):
            is_open = (regions.lower[layer.neurons] < 0) & (regions.upper[layer.neurons] > 0)
            is_wanted = (is_open | (layer.function != "Relu")) & (refresh != Refresh.NONE)
            places, columns = (np.repeat(part, 2) for part in np.nonzero(is_wanted))
            signs = np.tile([1.0, -1.0], len(places) // 2)
            proved = self._spread(bounder.default_bounds, layer.span.start, layer.index[places], columns, signs)
            _narrow(regions, layer, Entries(places, columns, signs), proved)

    def _prove_lemmas(self, nodes: Array, regions: Domains, bounder: Bounder) -> None:
        """The leaves of a lemma's tree cover the region, so the least of their bounds holds in all of it."""
        owners, lemmas = ranges(self._certificate.first_child[nodes], self._nodes["lemmas"][nodes])
        goals, signs = self._variable(self._nodes["goal"][lemmas]), self._nodes["sign"][lemmas].astype(float)
        for layer in bounder.layers(by_intervals=self._nodes["lemmas"][nodes] > 0):
            own = np.flatnonzero((goals >= layer.neurons.start) & (goals < layer.neurons.stop))
            wanted = Entries(goals[own] - layer.neurons.start, owners[own], signs[own])
            objective, proved = wanted._replace(rows=layer.index[wanted.rows]), np.full(len(own), np.inf)
            for _, bounds, _, trees in self._leaves(lemmas[own], regions, owners[own], objective):
                np.minimum.at(proved, trees, bounds)
            _narrow(regions, layer, wanted, proved)

    def _spread(self, work: Callable[..., Array], width: int, *arrays: Array) -> Array:
        """The work on pieces of the arrays, on all threads. It holds `width` numbers for each of their entries."""

        def piece(start: int) -> Array:
            self._tick(self._done)
            with np.errstate(all="ignore"):
                return work(*(array[start : start + step] for array in arrays))

        step = max(_PIECE_CELLS // width, 64)
        return np.hstack(
            list(self._pool.map(piece, range(0, len(arrays[0]), step))) if len(arrays[0]) > step else [piece(0)]
        )

    def _hints(self, cuts: Array) -> dict[Hint, Entries]:
        """By kind, with a column for each cut."""
        owners, rows = ranges(self._certificate.first_hint[cuts], self._certificate.cuts["hints"][cuts])
        kinds, index, values = (self._certificate.hints[field][rows] for field in ("kind", "index", "value"))
        index[kinds > Hint.SHARE] = self._variable(index[kinds > Hint.SHARE])
        return {kind: Entries(*(part[kinds == kind] for part in (index, owners, values))) for kind in Hint}

    def _cut(self, cuts: Array, columns: Array, batch: _Batch) -> Array:
        """For each cut, a linear function of the inputs that stays below the goal, or zero, at every solution."""
        statement, bounder, goals, hints = self._statement, batch.bounder, batch.goals, self._hints(cuts)
        weights, shares, kept = (hints.pop(kind) for kind in (Hint.WEIGHT, Hint.SHARE, Hint.KEEP))
        batch.kept.append(kept._replace(columns=columns[kept.columns]))
        atoms = self._atoms(weights.rows, batch.regions, columns[weights.columns])
        which, terms = ranges(statement.first_term[atoms], statement.lengths[atoms])
        factors = weights.values[which] * statement.factors[terms]
        parts = [(statement.elements[terms], weights.columns[which], factors)]
        parts += [(goals.rows[columns], np.arange(len(cuts)), goals.values[columns])] if goals else []
        line = bounder.substitute(columns, Entries(*map(np.concatenate, zip(*parts, strict=True))), hints)
        constants = weights.values * statement.constants[atoms]
        np.add.at(line[-1], weights.columns, constants - bounder.gamma * np.abs(constants))
        shared = batch.lines[_known(shares.rows, len(batch.lines), "a cut"), :, columns[shares.columns]]
        shared *= shares.values[:, None]
        shared[:, -1] -= bounder.gamma * np.abs(shared) @ np.append(bounder.reach[: self._network.inputs], 1)
        np.add.at(line.T, shares.columns, shared)
        return line


def _narrow(regions: Domains, layer: Neurons, wanted: Entries, proved: Array) -> None:
    """Each of the wanted neurons, times its sign, is at least what was proved."""
    for sign, bounds, narrow in ((1, regions.lower, np.fmax), (-1, regions.upper, np.fmin)):
        own = wanted.values == sign
        narrow.at(bounds[layer.neurons], (wanted.rows[own], wanted.columns[own]), sign * proved[own])


def _known(numbers: Any, count: int, what: str) -> Array:
    require((np.asarray(numbers) < count).all(), f"it names {what} that does not exist", InvalidError)
    return np.asarray(numbers, np.int64)
