"""The search for networks that the dense core cannot hold, and for inputs in a ball.

As in `search_neurons`, each level attacks, branches for a limited time, and then tightens the bounds of more neurons.
Here every step sweeps the graph itself.
"""

from collections.abc import Iterator

import numpy as np

from vnnkit.verifier.bounds.matrix_free.dual import GraphDual, Limits
from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure, enclose
from vnnkit.verifier.bounds.matrix_free.narrowing import BackwardNarrowing
from vnnkit.verifier.bounds.matrix_free.neurons import NonlinearRows
from vnnkit.verifier.network.domain import Domain
from vnnkit.verifier.network.graph import Node
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import Open, Outlook, Proved, Result
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.ball_attack import attack_in_ball
from vnnkit.verifier.search.graph_branching import GraphBranching, losses
from vnnkit.verifier.threads import pieces, spread

_BATCH_CELLS = 2_000_000
_ROOT_STEPS, _NEURON_STEPS, _RATE = 40, 8, 0.5
_FIRST_NEURONS, _GROWTH = 64, 4
_ATTACK_SHARE = 0.1


class LargeSearch:
    """For a problem with one box. `problem` has the cases that are still open, and `enclosure` the bounds so far."""

    def __init__(self, problem: Problem, context: SearchContext) -> None:
        self.problem, self._context = problem, context
        graph, domain = problem.graph, Domain(*problem.hull(), problem.ball)
        self._narrowing = BackwardNarrowing(graph, context)
        self.enclosure = enclose(graph, domain, context, self._narrowing)
        self.neurons = NonlinearRows(self.enclosure)
        self._losses = np.zeros(len(self.neurons))

    def bound(self) -> Iterator[Result]:
        """Refute what can be refuted without a split."""
        output = self.problem.graph.output
        self._narrowing.narrow(self.enclosure, output, np.flatnonzero(np.isfinite(self.problem.limits).any(axis=1)))
        yield self._close(np.asarray((self.enclosure.ranges[output].lower > self.problem.limits).any(axis=0)))
        if not len(self.problem):
            return
        limits, self._losses = self._limits(), np.zeros(len(self.neurons))

        def optimise(piece: slice) -> tuple[Array, Array]:
            dual = GraphDual(self.neurons, Limits(limits.upper[:, piece], limits.shares[:, piece]))
            point = dual.ascend(_ROOT_STEPS, _RATE, self._context, goal=0)
            bounds = dual.proved(point)
            return bounds, losses(self.neurons, dual, point)[:, ~(bounds > 0)].sum(axis=1)

        most = min(_BATCH_CELLS // self.problem.graph.width + 1, max(len(self.problem) // self._context.jobs, 16))
        every_bound, every_loss = zip(*spread(optimise, pieces(len(self.problem), most), self._context), strict=True)
        bounds, self._losses = np.concatenate(every_bound), np.sum(every_loss, axis=0)
        self._context.report(float(bounds.min()), int((~(bounds > 0)).sum()))
        yield self._close(bounds > 0)

    def refine(self) -> Iterator[Result]:
        """It ends with cases still open only if there is nothing left to split."""
        count, level, is_last = _FIRST_NEURONS, 0, False
        while len(self.problem):
            # Work is counted in passes through the graph. Branching gets as much as the tightening would take.
            passes, level = 4 * min(count, len(self.neurons)) * _NEURON_STEPS, level + 1
            if self._context.attack:
                yield self._attack(_ATTACK_SHARE * passes * self.problem.graph.cost, level)
            branching = GraphBranching(self.neurons, self.problem, self._limits(), self._context)
            result = branching.search(np.inf if is_last else passes)
            if not (isinstance(result, Open) and result.outlook is Outlook.UNFINISHED):
                yield result
                self.problem = self.problem.take(slice(0))
            if is_last or branching.is_stuck or not len(self.problem):
                return
            self._tighten(count)
            yield from self.bound()
            count, is_last = count * _GROWTH, count >= _GROWTH * len(self.neurons)

    def _attack(self, nanoseconds: float, seed: int) -> Result:
        method = attack if self.problem.ball is None else attack_in_ball
        return method(self.problem, self._context, nanoseconds, seed)

    def _close(self, is_refuted: Array) -> Proved:
        proved = Proved.by("matrix-free bound", self.problem.cases[is_refuted])
        self.problem = self.problem.take(~is_refuted)
        return proved

    def _limits(self) -> Limits:
        """Each case starts with the limit that is nearest to being refuted, among those that the centre breaks."""
        graph, limits, domain = self.problem.graph, self.problem.limits, self.enclosure.domain
        outputs = self.enclosure.ranges[graph.output]
        centre = graph.evaluate(domain.middle())[graph.output]
        nearness = (outputs.lower - limits) / (outputs.upper - outputs.lower + 1e-30) + np.where(centre > limits, 2, 0)
        shares = np.zeros(limits.shape)
        shares[nearness.argmax(axis=0), np.arange(len(self.problem))] = 1
        return Limits(limits, np.where(np.isfinite(limits), shares, 0))

    def _tighten(self, count: int) -> None:
        """Optimise the bounds of that many rows: those whose relaxations cost the open cases most."""
        is_chosen = np.zeros(len(self.neurons), bool)
        is_chosen[np.argsort(-self._losses)[:count]] = True
        chosen: dict[Node, Array] = {
            node: group.elements[np.any([is_chosen[span] for span in group.spans], axis=0)]
            for node, group in self.neurons.groups.items()
        }

        def optimised(part: Enclosure, objective: Array) -> Array:
            if not len(neurons := NonlinearRows(part)):
                return part.lower_bounds(objective)
            dual = GraphDual(neurons, objective)
            return dual.proved(dual.ascend(_NEURON_STEPS, _RATE, self._context))

        graph, earlier = self.problem.graph, self.enclosure
        narrowing = BackwardNarrowing(graph, self._context, earlier, chosen, optimised)
        self.enclosure = enclose(graph, earlier.domain, self._context, narrowing)
        self.neurons, self._narrowing = NonlinearRows(self.enclosure), BackwardNarrowing(graph, self._context)
