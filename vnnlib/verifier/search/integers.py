"""Inputs that matter only through a rounding to integers, split into their finitely many values.

The network is constant in such an input between two jumps of its rounding. So one point stands for that whole cell,
and what is proved at the point is proved on the cell.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from vnnkit.verifier.network.activations import STAIRCASES, Activation, Lookup
from vnnkit.verifier.network.cone import cone_of
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Unary, ancestors
from vnnkit.verifier.network.midpoints import least_outputs
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext, Subdomain, varies
from vnnkit.verifier.results import NOTHING_FOUND, Open, Proved, Result, combine
from vnnkit.verifier.threads import pieces, spread

# Where other inputs vary too, each cell needs a search of its own.
_MOST_POINTS, _MOST_BOXES = 2**17, 256
_MOST_ENTRIES, _BATCH_ENTRIES = 20_000_000, 2_000_000
_LARGEST_INPUT = 2.0**50
_MOST_OFFERED = 4

Search = Callable[[Problem, SearchContext], Result]


def has_roundings(graph: Graph) -> bool:
    return bool(_roundings(graph))


def search_cells(problem: Problem, context: SearchContext, search: Search) -> Result:
    """For a problem with one box. `search` gets the cells that stay open and in which other inputs vary."""
    found = _cells(problem) if problem.ball is None else None
    if found is None:
        return NOTHING_FOUND
    cells, inputs = found

    def settle(cell: Problem, subdomain: Subdomain) -> Result:
        """The exact solver knows the query's own limits, which one point may break. So it gets the whole cell."""
        lower, upper = subdomain.lower.copy(), subdomain.upper.copy()
        # A table makes one point stand for cells that lie far apart.
        reach = np.inf if _tables(problem.graph) else 2
        lower[inputs] = np.maximum(cell.lower[inputs] - reach, problem.lower[inputs])
        upper[inputs] = np.minimum(cell.upper[inputs] + reach, problem.upper[inputs])
        result = context.settle(Subdomain(lower, upper, {}))
        if isinstance(result, Open) and not result.is_final:
            return Open("a cell of the inputs that are rounded to integers could be neither refuted nor replayed")
        return replace(result, cases=cell.cases) if isinstance(result, Proved) else result

    def search_cell(cell: Problem) -> Result:
        if not (varies(cell.lower[:, 0], cell.upper[:, 0]) & _read(cell.graph, [cell.graph.output])).any():
            return settle(cell, Subdomain(cell.lower, cell.upper, {}))
        return search(cell, _CellContext(context, partial(settle, cell)))

    result = combine(cells.cases, _results(cells, context, search_cell))
    return Proved.by("cells", problem.cases) if isinstance(result, Proved) else result


class _CellContext:
    def __init__(self, context: SearchContext, settle: Callable[[Subdomain], Result]) -> None:
        self.jobs, self.attack, self.records = context.jobs, context.attack, False
        self.needs_hints = False
        self.check, self.offer, self.report, self.notify = context.check, context.offer, context.report, context.notify
        self._settle = settle

    def settle(self, subdomain: Subdomain) -> Result:
        return self._settle(subdomain)


def _results(cells: Problem, context: SearchContext, search: Callable[[Problem], Result]) -> Iterator[Result]:
    graph, boxes = cells.graph, cells.lower.shape[1]
    batches = pieces(boxes, _BATCH_ENTRIES // graph.width + 1)
    cases = cells.cases.reshape(boxes, -1)

    # A cell's own point is no sample: it is the open branch of the proof, and is tried without the attack too.
    for batch in batches:
        context.check()
        points = np.clip(np.nan_to_num((cells.lower[:, batch] + cells.upper[:, batch]) / 2), -1e30, 1e30)
        outputs = graph.evaluate(points.astype(np.float32))[graph.output]
        excess = (outputs[..., None] - cells.limits[:, cases[batch]]).max(axis=0, initial=-np.inf).min(axis=1)
        best = np.argsort(excess)[:_MOST_OFFERED]
        yield context.offer(points[:, best[excess[best] <= 0]])

    def refuted(batch: slice, thorough: bool = False) -> Array:
        least = least_outputs(graph, cells.lower[:, batch], cells.upper[:, batch], thorough)
        return np.asarray((least[..., None] > cells.limits[:, cases[batch]]).any(axis=0))

    is_refuted = np.concatenate(spread(refuted, batches, context))
    yield Proved.by("intervals", cases[is_refuted])
    for box in np.flatnonzero(~is_refuted.all(axis=1)):
        context.check()
        [is_done] = is_refuted[box] | refuted(slice(box, box + 1), thorough=True)
        yield Proved.by("intervals", cases[box, is_done])
        if not is_done.all():
            yield search(cells.take(cases[box, ~is_done]))


def _cells(problem: Problem) -> tuple[Problem, Array] | None:
    """A box for each cell, with each case in it and numbered anew, and the inputs that are split. None if too many."""
    graph, lower, upper = problem.graph, problem.lower[:, 0], problem.upper[:, 0]
    roundings, is_free = _roundings(graph), varies(lower, upper)
    is_used_directly = _read(graph, [graph.output], barriers=roundings)
    inputs = np.flatnonzero(is_free & _read(graph, roundings) & ~is_used_directly)
    is_alone = not (is_free & is_used_directly).any()
    if not len(inputs) or not (np.maximum(-lower, upper)[inputs] < _LARGEST_INPUT).all():
        return None
    if np.prod(np.ceil(upper - lower)[inputs]) > _MOST_POINTS:
        return None
    functions, choices, count = _functions(roundings), [], 1
    for at in inputs:
        choices.append(_representatives(lower[at], upper[at], functions))
        count *= len(choices[-1])
        if count > min(_MOST_POINTS, _MOST_ENTRIES // len(inputs)):
            return None
    points = np.array(list(itertools.product(*choices))).T
    points = points[:, _distinct(problem, inputs, points)]
    count, cases = points.shape[1], len(problem)
    if count * max(len(lower), problem.limits.size) > _MOST_ENTRIES or (count > _MOST_BOXES and not is_alone):
        return None
    lowers, uppers = problem.lower.repeat(count, axis=1), problem.upper.repeat(count, axis=1)
    lowers[inputs] = uppers[inputs] = points
    box_of, limits = np.arange(count).repeat(cases), np.tile(problem.limits, count)
    cells = replace(problem, lower=lowers, upper=uppers, box_of=box_of, limits=limits, cases=np.arange(count * cases))
    return cells, inputs


def _roundings(graph: Graph) -> list[Unary]:
    """The staircases whose operands are plain copies of inputs."""

    def copies(node: Node) -> bool:
        return node is graph.input or (isinstance(node, Affine) and node.noise == SILENT and bool(node.copies.all()))

    stairs = (node for node in graph.nodes if isinstance(node, Unary) and node.activation in STAIRCASES)
    return [node for node in stairs if node.noise == SILENT and all(map(copies, ancestors([node.source])))]


def _tables(graph: Graph) -> list[Unary]:
    return [node for node in graph.nodes if isinstance(node, Unary) and isinstance(node.activation, Lookup)]


def _read(graph: Graph, targets: Collection[Node], barriers: Collection[Node] = ()) -> Array:
    """Which inputs the targets may depend on, by a path that passes none of the barriers."""
    read = {node: np.full(node.size, node in targets) for node in graph.nodes}
    for node in reversed(graph.nodes):
        if node in barriers or not read[node].any():
            continue
        if not isinstance(node, Affine):
            for source in node.sources:
                read[source] |= read[node]
            continue
        for source, operator in node.terms:
            if isinstance(operator, Gather):
                read[source][operator.index[read[node][:, None] & (operator.scale != 0)]] = True
            else:
                read[source][:] = True
    return read[graph.input]


def _functions(roundings: list[Unary]) -> set[tuple[Activation, int]]:
    """The roundings that an input may meet, each with the sign that the input may have there."""
    functions = set()
    for node in roundings:
        terms = [term for each in ancestors([node.source]) if isinstance(each, Affine) for term in each.terms]
        may_negate = any(not isinstance(operator, Gather) or (operator.scale < 0).any() for _, operator in terms)
        functions |= {(node.activation, sign) for sign in ((1, -1) if may_negate else (1,))}
    return functions


def _representatives(lower: float, upper: float, functions: set[tuple[Activation, int]]) -> Array:
    """One point of the interval for each way in which these roundings can come out.

    Every jump lies at a multiple of one half. Points between the jumps come first, since floats hold them safely.
    """
    jumps = np.arange(math.ceil(2 * lower), math.floor(2 * upper) + 1) / 2
    ends = np.unique([lower, *jumps, upper])
    points = np.concatenate([(ends[:-1] + ends[1:]) / 2, ends])
    outcomes = np.array([rounding.value(sign * points) + 0.0 for rounding, sign in functions])
    return np.asarray(points[np.unique(outcomes, axis=1, return_index=True)[1]])


def _distinct(problem: Problem, inputs: Array, points: Array) -> Array | slice:
    """Where these inputs matter only through tables, one point for each combination of the tables' entries."""
    graph = problem.graph
    tables = _tables(graph)
    if not tables or _read(graph, [graph.output], barriers=tables)[inputs].any():
        return slice(None)
    entries = []
    for table in tables:
        cone = cone_of(graph, table, np.arange(table.size))
        if cone.graph.width * points.shape[1] > _MOST_ENTRIES:
            return slice(None)
        _, needed = cone.origins[cone.graph.input]
        lower, upper = (side[needed].repeat(points.shape[1], axis=1) for side in (problem.lower, problem.upper))
        lower[np.isin(needed, inputs)] = upper[np.isin(needed, inputs)] = points[np.isin(inputs, needed)]
        found = cone.graph.ranges(lower, upper)[cone.graph.output]
        if not (found.lower == found.upper).all():
            return slice(None)
        entries.append(found.lower)
    return np.asarray(np.unique(np.vstack(entries), axis=1, return_index=True)[1])
