"""Branch and bound on few inputs, for any network, on thousands of boxes at once.

Forward bounds give each node's range on a box. Back-substitution then gives, for each limit of the box's case, a cut: a
linear function of the inputs that no solution makes positive. A cut that is positive on the whole box refutes it. Any
other shrinks the box to where it can be at most zero (as in Clip-and-Verify; Zhou et al., 2025), and what is left is
halved along the input that widens the relaxations most.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure, enclose
from vnnkit.verifier.bounds.matrix_free.forward import free_inputs
from vnnkit.verifier.bounds.matrix_free.planes import LinearBound, back_substitute
from vnnkit.verifier.bounds.matrix_free.quadratic import ProductRemainders
from vnnkit.verifier.network.domain import Domain
from vnnkit.verifier.network.graph import Node, Product
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.problem import Problem, SearchContext, varies
from vnnkit.verifier.results import Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.offers import misses, offer_best

_BATCH_CELLS, _MOST_BOXES = 25_000_000, 2048
# In choosing a split, how much an input's own slope counts beside the relaxations that it widens.
_DIRECT = 0.3
_MIXING_STEPS = 8
# After this many splits for each free input, halving is getting nowhere: the property is at best a tie.
_DEPTH_PER_INPUT = 16


class BoxBatch(NamedTuple):
    """`lower` and `upper` are (inputs, boxes). Each box belongs to the case at position `case` of the problem."""

    lower: Array
    upper: Array
    case: Array
    depth: Array

    def take(self, chosen: Array | slice) -> BoxBatch:
        return BoxBatch(self.lower[:, chosen], self.upper[:, chosen], self.case[chosen], self.depth[chosen])


class _FullBatches(Frontier[BoxBatch]):
    """Depth first. A batch is filled up from those below it, since a small one takes nearly as long as a full one."""

    def __init__(self, size: int) -> None:
        super().__init__(lambda _: 0, capacity=-1)
        self._full = size

    def extend(self, parts: Iterable[BoxBatch]) -> None:
        for boxes in parts:
            # Only the last piece, which goes on top, may be short.
            super().extend(boxes.take(slice(at, at + self._full)) for at in range(0, len(boxes.case), self._full))

    def pop(self) -> BoxBatch:
        taken = [super().pop()]
        while len(self) and sum(len(boxes.case) for boxes in taken) < self._full:
            taken.append(super().pop())
        boxes = BoxBatch(*(np.concatenate(parts, axis=-1) for parts in zip(*taken[::-1], strict=True)))
        self.extend([boxes.take(slice(-self._full))])
        return boxes.take(slice(-self._full, None))


def split_boxes(problem: Problem, context: SearchContext, gives_up: Callable[[], bool] = bool) -> Result:
    """Unfinished if boxes stay open however small they get."""
    return _InputSplitting(problem, context).search(gives_up)


class _InputSplitting:
    def __init__(self, problem: Problem, context: SearchContext) -> None:
        self._problem, self._context = problem, context
        free = len(free_inputs(problem.lower, problem.upper))
        self._size = int(np.clip(_BATCH_CELLS // (problem.graph.width * (free + 8)), 2, _MOST_BOXES))
        self._deepest = _DEPTH_PER_INPUT * (free + 1)
        is_limited = np.isfinite(problem.limits)
        # For each case, its limited outputs, the first of them again where it has fewer than others.
        rows = np.argsort(~is_limited, axis=0, kind="stable")[: max(is_limited.sum(axis=0).max(), 1)]
        self._rows = np.where(np.take_along_axis(is_limited, rows, axis=0), rows, rows[0])
        self._frontier = _FullBatches(self._size)
        self._is_too_deep = False

    def search(self, gives_up: Callable[[], bool]) -> Result:
        problem = self._problem
        lower, upper = problem.lower[:, problem.box_of], problem.upper[:, problem.box_of]
        whole = BoxBatch(lower, upper, np.arange(len(problem)), np.zeros(len(problem), int))
        # A batch costs as much as if each of its boxes had the most free inputs.
        self._frontier.extend([whole.take(np.argsort(varies(lower, upper).sum(axis=0)))])
        claim = Proved.by("input splitting", problem.cases)
        return branch_and_bound(
            self._frontier, self._expand, self._context, claim, lambda: self._is_too_deep or gives_up()
        )

    def _expand(self, boxes: BoxBatch) -> Expansion[BoxBatch]:
        problem, box = self._problem, Domain(boxes.lower, boxes.upper)
        self._context.report(np.nan, len(self._frontier) * self._size + len(boxes.case))
        enclosure = enclose(problem.graph, box, self._context)
        assert enclosure.forward is not None
        cuts, blames = zip(*(self._cut(enclosure, rows[boxes.case], boxes.case) for rows in self._rows), strict=True)
        shares = _best_shares(cuts, box)
        mixed = _mixture(cuts, shares, box)
        is_beyond = enclosure.ranges[problem.graph.output].lower > problem.limits[:, boxes.case]
        is_refuted = np.isfinite(mixed.constant) & is_beyond.any(axis=0)
        for cut in (*cuts, mixed) if len(cuts) > 1 else cuts:
            least = _least(cut, box)
            is_refuted |= least > 0
            box = _clipped(cut, least, box)
        if is_refuted.all():
            return Expansion()
        free, is_open, widths = enclosure.forward.free, ~is_refuted, boxes.upper - boxes.lower
        blame = sum(share * each for share, each in zip(shares, blames, strict=True))
        slopes = np.take_along_axis(np.abs(mixed.weights) * widths / 2, free, axis=0)
        kept_share = np.take_along_axis(np.nan_to_num((box.upper - box.lower) / widths), free, axis=0)
        scores = (blame + _DIRECT * slopes) * kept_share
        left = boxes._replace(lower=box.lower, upper=box.upper).take(is_open)
        corners = box.lowest_point(mixed.weights)[:, is_open]
        corner_misses = misses(problem, corners, left.case)
        results = offer_best(corners, corner_misses, self._context)
        if left.depth.max() >= self._deepest or not len(free):
            self._is_too_deep = True
            return Expansion([left], results)
        halves = self._halves(left, free[:, is_open], scores[:, is_open])
        # The boxes that came nearest to a solution go on top.
        return Expansion([halves.take(np.argsort(-corner_misses.repeat(2), kind="stable"))], results)

    def _cut(self, enclosure: Enclosure, rows: Array, cases: Array) -> tuple[LinearBound, Array]:
        """A cut for that output of each box, and (free inputs, boxes): how much of its error each input causes."""
        graph, forward = enclosure.graph, enclosure.forward
        assert forward is not None
        objective, blame = np.zeros((graph.output.size, len(rows))), np.zeros(forward.free.shape)
        objective[rows, np.arange(len(rows))] = 1
        remainders = ProductRemainders(enclosure)

        def observe(node: Node, weights: Array, _: list[Array]) -> float:
            if isinstance(node, Product):
                remainders.add(node, weights)
            if len(blame) > 1:
                loss = np.abs(weights) * enclosure.planes[node].gap
                for source in node.sources:
                    blame[...] += forward.share_out(source, loss) / len(node.sources)
            return 0.0

        linear = back_substitute(graph, enclosure.planes, objective, observe)
        limits = self._problem.limits[rows, cases]
        rounding = gamma(0) * (np.abs(linear.constant) + np.abs(limits)) + TINY
        return LinearBound(linear.weights, linear.constant + remainders.gain() - limits - rounding), blame

    def _halves(self, boxes: BoxBatch, free: Array, scores: Array) -> BoxBatch:
        """A box with an unbounded value has no scores, and is split where it has been split least."""
        problem, columns = self._problem, np.arange(len(boxes.case))
        origin = problem.box_of[boxes.case]
        widths = (boxes.upper - boxes.lower)[free, columns]
        relative = np.nan_to_num(widths / (problem.upper[free, origin] - problem.lower[free, origin]))
        scores = np.where(np.isfinite(scores).all(axis=0), scores, 0)
        scores = np.where(varies(boxes.lower, boxes.upper)[free, columns], scores + 1e-100 * relative, -1)
        axis = free[scores.argmax(axis=0), columns]
        middle = (boxes.lower[axis, columns] + boxes.upper[axis, columns]) / 2
        lower, upper = boxes.lower.repeat(2, axis=1), boxes.upper.repeat(2, axis=1)
        upper[axis, 2 * columns] = lower[axis, 2 * columns + 1] = middle
        return BoxBatch(lower, upper, boxes.case.repeat(2), boxes.depth.repeat(2) + 1)


def _least(cut: LinearBound, box: Domain) -> Array:
    """A proved lower bound on the cut."""
    size = (np.abs(cut.weights) * size_of(box.lower, box.upper)).sum(axis=0) + np.abs(cut.constant)
    return np.asarray(box.least(cut.weights) + cut.constant - gamma(len(cut.weights)) * size - TINY)


def _clipped(cut: LinearBound, least: Array, box: Domain) -> Domain:
    """The boxes without the parts where the cut is positive: no input is further than `reach` from its best end."""
    reach = np.maximum(-least, 0) / np.abs(cut.weights)
    reach += gamma(0) * (reach + size_of(box.lower, box.upper))
    lower = np.where(cut.weights < 0, np.fmax(box.lower, box.upper - reach), box.lower)
    upper = np.where(cut.weights > 0, np.fmin(box.upper, box.lower + reach), box.upper)
    return Domain(lower, upper)


def _best_shares(cuts: tuple[LinearBound, ...], box: Domain) -> Array:
    """(cuts, boxes): multiples of the cuts whose sum has a high minimum, by multiplicative weights."""
    if len(cuts) == 1:
        return np.ones((1, len(cuts[0].constant)))
    radius, centre = (box.upper - box.lower) / 2, (box.upper + box.lower) / 2
    slopes = np.stack([cut.weights * radius for cut in cuts])
    heights = np.stack([cut.constant + (cut.weights * centre).sum(axis=0) for cut in cuts])
    scales = 1 / (np.abs(slopes).sum(axis=1) + np.abs(heights) + TINY)
    slopes, heights = slopes * scales[:, None], heights * scales
    shares = np.full(heights.shape, 1 / len(cuts))
    best, highest = shares, np.full(heights.shape[1], -np.inf)
    for step in range(_MIXING_STEPS):
        corner = -np.sign(np.einsum("cij,cj->ij", slopes, shares))
        values = heights + np.einsum("cij,ij->cj", slopes, corner)
        bound = (shares * values).sum(axis=0)
        best, highest = np.where(bound > highest, shares, best), np.fmax(bound, highest)
        shares = shares * np.exp(np.sign(values - bound) * 0.6**step)
        shares /= shares.sum(axis=0)
    return np.asarray(best * scales)


def _mixture(cuts: tuple[LinearBound, ...], shares: Array, box: Domain) -> LinearBound:
    """A sum of cuts with multipliers that are not negative is a cut too."""
    weights, constants = (np.stack(parts) for parts in zip(*cuts, strict=True))
    sizes = (np.abs(weights) * size_of(box.lower, box.upper)).sum(axis=1) + np.abs(constants)
    constant = (shares * (constants - gamma(len(cuts)) * sizes)).sum(axis=0) - TINY
    return LinearBound((shares[:, None] * weights).sum(axis=0), constant)
