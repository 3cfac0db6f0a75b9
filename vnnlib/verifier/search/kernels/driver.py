"""Running the compiled search on all threads, a part at a time."""

import itertools
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext, Subdomain
from vnnkit.verifier.results import Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.kernels.explore import INPUT_SPLIT, NEURON_SPLIT, REFUTED, STUCK, explore
from vnnkit.verifier.search.kernels.journal import ENTRIES_FOR_A_ROW
from vnnkit.verifier.search.kernels.workspace import Part
from vnnkit.verifier.tree import CaseSplit, Tree

# In units of a small part, which takes a few microseconds. The first calls are short, to give all threads work.
_FIRST_BUDGET, _BUDGET = 100, 2000
_CALLS_BEFORE_STARS, _MOST_STAR_NEURONS = 50, 24
_MOST_BYTES = 500_000_000
_JOURNAL = 100_000


class _OpenPart(NamedTuple):
    part: Part
    node: Tree

    def priority(self) -> tuple[int, float]:
        """The largest part comes first, which finds solutions soonest."""
        return self.part.depth, self.part.miss

    def size(self) -> int:
        return int(self.part.matrix.nbytes + self.part.cases.nbytes + self.part.phases.nbytes + 1000)


def search_boxes(problem: Problem, core: Core, context: SearchContext, as_stars: bool = False) -> Result:
    """For a core of ReLUs, by splitting inputs or, `as_stars`, only neurons. Compiles the kernels if they are not."""
    if not context.records or as_stars:
        return _search(problem, core, context, as_stars, context.records, notes_cuts=False)
    # A certificate needs a search for each case by itself. That is slower to find solutions, so it comes second.
    if not context.needs_hints:
        result = _search(problem, core, context, as_stars=False, records=False, notes_cuts=False)
        if not isinstance(result, Proved):
            return result
    return _search(problem, core, context, as_stars=False, records=True, notes_cuts=True)


def _search(
    problem: Problem, core: Core, context: SearchContext, as_stars: bool, records: bool, notes_cuts: bool
) -> Result:
    frontier, calls = Frontier(_OpenPart.priority, _OpenPart.size, _MOST_BYTES), itertools.count(1)

    def expand(taken: _OpenPart) -> Expansion[_OpenPart]:
        context.report(np.nan, len(frontier) + 1)
        call, neurons = next(calls), taken.part.matrix.shape[1] - core.inputs
        budget = min(_BUDGET, _FIRST_BUDGET * call)
        # Halving a box never settles kinks that run close together. Stars do, but they leave no cuts for a certificate.
        is_stalled = call > _CALLS_BEFORE_STARS and neurons <= _MOST_STAR_NEURONS and not notes_cuts
        log = np.empty((budget if records else 0, 4))
        journal = np.empty((_JOURNAL + ENTRIES_FOR_A_ROW * sum(core.matrix.shape) if notes_cuts else 0, 3))
        stack, examined, fate, point, miss = explore(
            *taken.part[:-1], core.inputs, as_stars or is_stalled, float(budget), log, journal
        )
        if miss <= 0 and (offered := context.offer(core.with_fixed_inputs(point[:, None]))).is_final:
            return Expansion(results=[offered])
        nodes = _grow(taken.node, log[:examined], journal, core) if records else [taken.node] * len(stack)
        children = [_OpenPart(Part(*fields), node) for fields, node in zip(stack, nodes, strict=True)]
        if fate != STUCK:
            return Expansion(children)
        stuck = children.pop()
        settled = context.settle(_subdomain(core, stuck.part))
        if isinstance(settled, Proved):
            stuck.node.graft(settled.tree)
        return Expansion(children, [settled])

    tree, root = Tree.start(records), root_part(core, core.regions(problem))
    if notes_cuts:
        tree.note(tightens=True, free=core.free, **core.legend())
        nodes = tree.divide(CaseSplit(list(problem.cases[:, None])), len(problem))
        frontier.extend(_OpenPart(root._replace(cases=root.cases[[at]]), node) for at, node in enumerate(nodes))
    else:
        frontier.extend([_OpenPart(root, tree)])
    return branch_and_bound(frontier, expand, context, Proved(problem.cases, tree))


def root_part(core: Core, regions: Regions) -> Part:
    """With one case for each region."""
    is_used = core.matrix != 0
    starts = is_used.argmax(axis=1)
    ends = np.where(is_used.any(axis=1), is_used.shape[1] - is_used[:, ::-1].argmax(axis=1), 0)
    layout = np.column_stack([starts, ends, np.arange(len(ends))]).astype(np.int64)
    row_bounds = np.column_stack([core.bias, core.slack, core.root.row_lower, core.root.row_upper])
    limits = core.limits(regions)
    shape = core.inputs, limits.shape[1]
    cases = np.vstack(
        [np.broadcast_to(regions.input_lower, shape), np.broadcast_to(regions.input_upper, shape), limits]
    )
    return Part(core.matrix, row_bounds, layout, np.ascontiguousarray(cases.T), np.zeros(core.neurons, np.int8), 0, 0.0)


def _grow(root: Tree, log: Array, journal: Array, core: Core) -> list[Tree]:
    """Replay the kernel's steps on the tree. Returns the node of each part that is left on its stack."""
    stack, start, journal = [root], 0, journal[: int(log[-1, 3])].copy()
    for fate, index, value, end in log.tolist():
        node = stack.pop()
        node.note(cuts=journal[start : (start := int(end))])
        if fate == REFUTED:
            node.close("cuts")
        elif fate == STUCK:
            stack.append(node)
        elif fate == NEURON_SPLIT:
            stack += node.divide(core.neuron_split(int(index)))
        else:
            halves = node.divide(core.input_split(int(index), value))
            stack += halves if fate == INPUT_SPLIT else reversed(halves)
    return stack


def _subdomain(core: Core, part: Part) -> Subdomain:
    """The hull of the part's boxes, with the sign of each neuron."""
    lower, upper = core.root.row_lower.copy(), core.root.row_upper.copy()
    active, inactive = np.flatnonzero(part.phases > 0), np.flatnonzero(part.phases < 0)
    lower[active], upper[inactive] = np.maximum(lower[active], 0), np.minimum(upper[inactive], 0)
    box_lower, box_upper = np.split(part.cases[:, : 2 * core.inputs].T, 2)
    hull = box_lower.min(axis=1, keepdims=True), box_upper.max(axis=1, keepdims=True)
    return core.subdomain(Regions(*hull, lower, upper))
