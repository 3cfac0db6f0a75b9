"""The top of a certificate, which splits disjunctions, and the engine's problem for the alternatives below it."""

from collections.abc import Collection
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vnnkit.certificate.format import Refresh
from vnnkit.certificate.statement import Assertions
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.proofs.draft import Draft, NoCertificateError
from vnnkit.verifier.proofs.graph import EngineView

_MOST_CELLS, _FEW_BOXES = 50_000_000, 64


class _Path(NamedTuple):
    """A node, the options above it, and the node that bounds its neurons, once its box is complete."""

    node: int
    options: tuple[int, ...]
    pending: tuple[int, ...]
    prepared: int | None


class Disjunctions:
    """How a statement's disjunctions nest. `bounds_inputs` marks those with a bound on an input anywhere inside."""

    def __init__(self, statement: Assertions) -> None:
        self.statement = statement
        self.within: dict[int, list[int]] = {}
        for disjunction, option in enumerate(statement.parent.tolist()[1:], 1):
            self.within.setdefault(option, []).append(disjunction)
        self.bounds_inputs = np.zeros(len(statement.parent), bool)
        self.bounds_inputs[statement.disjunction_of[statement.option_of[statement.box_atoms]]] = True
        for disjunction in reversed(range(1, len(statement.parent))):
            self.bounds_inputs[self.enclosing(disjunction)] |= self.bounds_inputs[disjunction]

    def enclosing(self, disjunction: int) -> int:
        return int(self.statement.disjunction_of[self.statement.parent[disjunction]])

    def with_enclosing(self, disjunction: int) -> set[int]:
        found = set()
        while disjunction:
            found.add(disjunction)
            disjunction = self.enclosing(disjunction)
        return found

    def alternatives(self, chosen: Collection[int]) -> float:
        """How many leaves splitting the chosen ones gives."""
        counts = np.ones(len(self.statement.disjunction_of))
        for disjunction in sorted(chosen, reverse=True):
            options = slice(*self.statement.first_option[disjunction : disjunction + 2])
            counts[self.statement.parent[disjunction]] *= counts[options].sum()
        return float(counts[0])

    def failing(self, values: Array) -> tuple[bool, Array]:
        """Given the value of each atom: whether option 0's own atoms fail, and by how much each disjunction does."""
        statement = self.statement
        options, misses = np.full(len(statement.disjunction_of), -np.inf), np.zeros(len(statement.parent))
        np.maximum.at(options, statement.option_of, values)
        is_outside = options[0] > 0
        for disjunction in reversed(range(1, len(misses))):
            misses[disjunction] = options[slice(*statement.first_option[disjunction : disjunction + 2])].min(
                initial=np.inf
            )
            options[statement.parent[disjunction]] = max(options[statement.parent[disjunction]], misses[disjunction])
        return bool(is_outside), misses


class Outline:
    """A draft that is split on the chosen disjunctions. Each of its leaves is a case of `problem`.

    An output of the problem is the left side of some atoms, scaled so that its first factor is 1 or -1.
    """

    def __init__(
        self,
        disjunctions: Disjunctions,
        chosen: Collection[int],
        view: EngineView,
        box: tuple[Array, Array] | None = None,
    ) -> None:
        """`box` has bounds for the inputs that lack plain ones, which the other conditions imply."""
        self.statement, self.view = disjunctions.statement, view
        self.draft = Draft(self.statement)
        self._box = [side[: self.statement.network.inputs] for side in self.statement.root()]
        paths = self._split(self._fenced(*box) if box else 0, disjunctions, chosen)
        self.leaves, self.prepared = [path.node for path in paths], [path.prepared or 0 for path in paths]
        self._options = [path.options for path in paths]
        self._read_atoms()
        if (len(self._outputs) + self.statement.network.inputs) * len(paths) > _MOST_CELLS:
            raise NoCertificateError("the query has too many alternatives")
        limits = np.full((len(self._outputs), len(paths)), np.inf)
        for case in range(len(paths)):
            for output, atom in self.limiting_atoms(case).items():
                limits[output, case] = self._limit[atom]
        graph = view.graph([dict(terms) for terms in self._outputs])
        self.problem = Problem(graph, *self._boxes(), limits, np.arange(len(paths)))

    def _fenced(self, lower: Array, upper: Array) -> int:
        """Splits off what lies beyond the implied bounds, as leaves to be closed later. Returns the node within."""
        node = 0
        for side, (known, ends) in enumerate(zip(self._box, (lower, upper), strict=True)):
            for variable in np.flatnonzero(np.isinf(known[:, 0]) & np.isfinite(ends)).tolist():
                known[variable] = np.nextafter(ends[variable], known[variable])
                node = int(self.draft.split(node, variable, known[variable, 0])[1 - side])
        return node

    def _split(self, root: int, disjunctions: Disjunctions, chosen: Collection[int]) -> list[_Path]:
        """Those that bound inputs come first, so that all cases with one box can share its neurons' bounds."""

        def opened(option: int) -> list[int]:
            return [each for each in disjunctions.within.get(option, ()) if each in chosen]

        stack, leaves = [_Path(root, (0,), tuple(opened(0)), None)], []
        while stack:
            path = stack.pop()
            pending = sorted(path.pending, key=lambda each: not disjunctions.bounds_inputs[each])
            if path.prepared is None and not (pending and disjunctions.bounds_inputs[pending[0]]):
                path = path._replace(prepared=path.node)
                self.draft.nodes[path.node]["refresh"] = Refresh.BOTH
            if not pending:
                leaves.append(path)
                continue
            for option, node in reversed(self.draft.split_disjunction(path.node, pending[0])):
                stack.append(_Path(node, (*path.options, option), (*pending[1:], *opened(option)), path.prepared))
        return leaves

    def _read_atoms(self) -> None:
        statement = self.statement
        self._outputs: dict[tuple[tuple[int, float], ...], int] = {}
        self._output_of: dict[int, int] = {}
        self._atoms_of: dict[int, list[int]] = {}
        self._limit, self.scale = np.zeros((2, len(statement.atoms)))
        self._false_options = set()
        for number in np.setdiff1d(np.arange(len(statement.atoms)), statement.box_atoms).tolist():
            terms, constant, strict, option = statement.atoms[number]
            if not terms:
                self._false_options |= {option} if constant > 0 or (strict and constant == 0) else set()
                continue
            scale = 1 / abs(terms[min(terms)])
            key = tuple((element, float(terms[element] * scale)) for element in sorted(terms))
            self._output_of[number] = self._outputs.setdefault(key, len(self._outputs))
            self._atoms_of.setdefault(option, []).append(number)
            self._limit[number], self.scale[number] = _limit(-constant * scale, strict), scale

    def limiting_atoms(self, case: int) -> dict[int, int]:
        """For each output that the case limits, the atom that limits it most."""
        atoms = [atom for option in self._options[case] for atom in self._atoms_of.get(option, ())]
        return {self._output_of[atom]: atom for atom in sorted(atoms, key=lambda atom: -self._limit[atom])}

    def is_possible(self) -> Array:
        """For each case: whether its box holds a point, and it asserts no comparison of constants that fails."""
        has_points = np.asarray((self.problem.lower <= self.problem.upper).all(axis=0))[self.problem.box_of]
        return np.asarray(has_points & np.array([self._false_options.isdisjoint(each) for each in self._options], bool))

    def problems(self) -> list[Problem]:
        """The possible cases: those of each box apart, unless the boxes are many."""
        problem = self.problem.take(self.is_possible())
        boxes = problem.lower.shape[1]
        return [problem] if boxes > _FEW_BOXES else [problem.take(problem.box_of == box) for box in range(boxes)]

    def _boxes(self) -> tuple[Array, Array, Array]:
        """One box for each node that bounds the neurons, and the box of each case."""
        _, examples, box_of = np.unique(self.prepared, return_index=True, return_inverse=True)
        lower, upper = (side.repeat(len(examples), axis=1) for side in self._box)
        for depth in range(1, max(map(len, self._options), default=0)):
            options = [self._options[case][min(depth, len(self._options[case]) - 1)] for case in examples]
            self.statement.take(np.array(options), lower, upper, np.arange(len(options)))
        return lower, upper, box_of


def _limit(exact: Fraction, strict: bool) -> float:
    """As in `Problem`: a float that is at least the bound, or the one just below a strict bound."""
    nearest = float(exact)
    if nearest == exact:
        return float(np.nextafter(nearest, -np.inf)) if strict else nearest
    return float(np.nextafter(nearest, np.inf))
