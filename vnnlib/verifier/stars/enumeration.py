"""Deciding a problem by enumerating star sets, each bounded before it is split (Bak, 2021).

A case is refuted on a star if a Lagrangian bound on the rest of the network is above zero there. A star that reaches
the outputs is tested by a linear program, which gives either a candidate or Farkas multipliers.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.tightening import tighten_regions
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import FEW_INPUTS, SearchContext
from vnnkit.verifier.results import Open, Outlook, Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.stars.propagation import Branch, Fork, Propagation
from vnnkit.verifier.tree import Tree

_TOO_LOOSE = Open("the relaxation is too loose to prove anything; `--method auto` is complete", Outlook.UNFINISHED)
_STEPS, _RATE = 4, 0.5
# With this few unstable neurons left, splitting them all costs less than a bound.
_FEW_NEURONS = 4


class _OpenStar(NamedTuple):
    """A branch, the columns of the regions that are still open on it, and its node in the tree."""

    branch: Branch
    columns: Array
    node: Tree


def search_stars(
    core: Core,
    regions: Regions,
    cases: Array,
    refined: Array,
    context: SearchContext,
    gives_up: Callable[[], bool] = bool,
) -> Result:
    """Search regions that differ only in their outputs' limits, one for each case. `refined` neurons are split."""
    search, tree = _StarSearch(core, regions, refined, context), Tree.start(context.records)
    frontier = Frontier.depth_first()
    frontier.extend([_OpenStar(search.root(), np.arange(len(cases)), tree)])
    return branch_and_bound(frontier, search.expand, context, Proved(cases, tree), gives_up)


class _StarSearch:
    def __init__(self, core: Core, regions: Regions, refined: Array, context: SearchContext) -> None:
        self._core, self._context, self._limits = core, context, core.limits(regions)
        self._region = regions.take(slice(1))
        self._propagation = Propagation(core, self._region, refined, context)

    def root(self) -> Branch:
        """An output that depends on inputs alone, and that all the cases limit, constrains every star."""
        core, loosest = self._core, self._limits.max(axis=1)
        branch = self._propagation.root(np.zeros((0, core.inputs)), np.zeros(0))
        is_linear = ~core.matrix[core.outputs, core.inputs :].any(axis=1)
        outputs = np.flatnonzero(is_linear & (loosest < np.inf))
        star = branch.star.where(branch.star.take(core.neurons + outputs), loosest[outputs])
        # The region's limits are those of its first case only.
        upper = np.append(branch.row_upper[: core.neurons], core.root.row_upper[core.outputs])
        return replace(branch, star=star, row_upper=upper)

    def expand(self, taken: _OpenStar) -> Expansion[_OpenStar]:
        reached = self._propagation.advance(taken.branch)
        if reached is None:
            taken.node.close("empty")
            return Expansion()
        if isinstance(reached, Branch):
            return Expansion(results=self._test_outputs(taken._replace(branch=reached)))
        fork, columns = self._bounded(reached, taken.columns)
        if not len(columns):
            taken.node.close("bound")
            return Expansion()
        halves, nodes = self._propagation.halves(fork), taken.node.divide(self._core.neuron_split(fork.neuron))
        return Expansion([_OpenStar(half, columns, node) for half, node in zip(halves, nodes, strict=True)])

    def _bounded(self, fork: Fork, columns: Array) -> tuple[Fork, Array]:
        """The fork with tighter bounds on its later neurons, and the columns that a bound does not refute."""
        core, branch = self._core, fork.branch
        is_unstable = (branch.row_lower < 0) & (branch.row_upper > 0)
        if is_unstable[: core.neurons].sum() <= _FEW_NEURONS:
            return fork, columns
        region = Regions(*self._box_around(branch), branch.row_lower[:, None], branch.row_upper[:, None])
        region = tighten_regions(core, region, self._context, first_layer=branch.depth + 1)
        lower, upper = (side.repeat(len(columns), axis=1) for side in (region.row_lower, region.row_upper))
        upper[core.outputs] = np.minimum(upper[core.outputs], self._limits[:, columns])
        regions = region._replace(row_lower=lower, row_upper=upper)
        dual = Dual(core, regions)
        bound = dual.proved_if_positive(dual.ascend(_STEPS, _RATE, self._context, goal=0))
        branch = replace(branch, row_lower=region.row_lower[:, 0], row_upper=region.row_upper[:, 0])
        return fork._replace(branch=branch), columns[~((bound > 0) | regions.empty())]

    def _box_around(self, branch: Branch) -> tuple[Array, Array]:
        """Around the star's free inputs, as two arrays of (inputs, 1). It is tight where they are few."""
        star, inputs = branch.star, self._core.inputs
        lower, upper = self._region.input_lower, self._region.input_upper
        if inputs > FEW_INPUTS or not len(star.limits):
            return lower, upper
        units, program = np.eye(inputs, len(star.lower)), self._propagation.program
        least = [[program.minimise(unit, star.matrix, star.limits).bound] for unit in units]
        most = [[-program.minimise(-unit, star.matrix, star.limits).bound] for unit in units]
        return np.fmax(lower, np.reshape(least, (-1, 1))), np.fmin(upper, np.reshape(most, (-1, 1)))

    def _test_outputs(self, taken: _OpenStar) -> list[Result]:
        """For a star of outputs: a result for each case that it does not refute."""
        core, star, limits = self._core, taken.branch.star, self._limits[:, taken.columns]
        results: list[Result] = []
        farkas = {}
        for column in taken.columns[~(star.box_bounds()[0][:, None] > limits).any(axis=0)].tolist():
            self._context.check()
            outputs = np.flatnonzero(self._limits[:, column] < np.inf)
            solutions = star.where(star.take(outputs), self._limits[outputs, column])
            deepest = self._propagation.program.deepest(solutions.matrix, solutions.limits)
            if deepest.point is None:
                farkas[column] = deepest.multipliers
                continue
            offered = self._context.offer(core.with_fixed_inputs(deepest.point[: core.inputs, None]))
            if offered.is_final:
                return [offered]
            if taken.branch.is_exact:
                return [self._settle(taken, deepest.multipliers)]
            results.append(_TOO_LOOSE)
        if not results:
            taken.node.close("linear program", multipliers=farkas)
        return results

    def _settle(self, taken: _OpenStar, multipliers: Array) -> Result:
        """A tie: the star has a solution within rounding. The multipliers are those that nearly refuted it."""
        branch = taken.branch
        cell = self._region._replace(row_lower=branch.row_lower[:, None], row_upper=branch.row_upper[:, None])
        result = self._context.settle(self._core.subdomain(cell))
        if isinstance(result, Proved):
            taken.node.graft(result.tree)
            taken.node.note(multipliers=multipliers)
        return result
