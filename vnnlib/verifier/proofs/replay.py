"""Putting the trees that a search recorded into a draft."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from vnnkit.certificate.format import LARGEST_HINT, End, Hint, Refresh
from vnnkit.certificate.network import Neurons
from vnnkit.verifier.bounds.core import Layer
from vnnkit.verifier.bounds.lemmas import Lemmas
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.proofs.draft import LEMMA, hints
from vnnkit.verifier.proofs.matching import Match
from vnnkit.verifier.proofs.outline import Outline
from vnnkit.verifier.search.kernels.notes import CutNote
from vnnkit.verifier.tree import CaseSplit, InputSplit, NeuronSplit, Tree

Notes = Mapping[str, Any]
# These close a leaf with one bound for each of its limits.
_PLAIN_METHODS = ("intervals", "one pass")
_MOST_PLAIN_ATOMS, _MOST_PLAIN_HINTS = 100, 2_000_000


def trees_by_case(tree: Tree, cases: Array, notes: Notes) -> Iterator[tuple[int, Tree, Notes]]:
    """Each case, the tree that refutes it, and the hints of that tree's root and of the nodes above."""
    notes = {**notes, **tree.hints}
    if isinstance(tree.split, CaseSplit):
        for group, child in zip(tree.split.groups, tree.children, strict=True):
            yield from trees_by_case(child, group, notes)
    else:
        yield from ((case, tree, notes) for case in cases.tolist())


class Transcriber:
    """`is_literal` stays true while the checker will repeat the search's own bounds, up to rounding."""

    def __init__(self, outline: Outline, match: Match) -> None:
        self._outline, self._match, self._draft = outline, match, outline.draft
        self._neurons: dict[int, Array] = {}
        self._prepared: set[int] = set()
        self.is_literal = True

    def can_use(self, tree: Tree, notes: Notes) -> bool:
        """Not if the search changed the graph, or took a path that leaves no hints."""
        if "layers" in notes:
            nodes = [layer.node for layer in notes["layers"]] + [key[0] for key in notes["lemmas"] or ()]
            return self._match.first_neuron.keys() >= set(nodes)
        return tree.method in _PLAIN_METHODS and not tree.children

    def add_case(self, case: int, tree: Tree, notes: Notes) -> None:
        """A leaf without hints stays open, for `finish` to close."""
        outline, draft = self._outline, self._draft
        if notes.get("lemmas") and outline.prepared[case] not in self._prepared:
            self._prepared.add(outline.prepared[case])
            self._add_lemmas(outline.prepared[case], notes["lemmas"])
        self.is_literal &= tree.method == "intervals" or self._has_own_box(case, notes)
        limiting = outline.limiting_atoms(case)
        atoms = np.array([limiting.get(output, -1) for output in self._match.outputs.tolist()], np.int64)
        factors = np.where(atoms >= 0, self._match.scales * outline.scale[atoms], 0)
        nodes, trees = self._add_splits(outline.leaves[case], tree)
        if notes.get("tightens"):
            draft.nodes["refresh"][nodes] = np.maximum(draft.nodes["refresh"][nodes], Refresh.SUBSTITUTE)
        if "free" in notes:
            self._add_journals(nodes, trees, notes, atoms, factors)
        for node, leaf in zip(nodes.tolist(), trees, strict=True):
            if leaf.children or leaf.method == "cuts":
                continue
            has_multipliers = leaf.method in ("bound", "one pass") and "multipliers" in leaf.hints
            if has_multipliers:
                neurons = self._neurons_of(notes["layers"])
                on_neurons, on_outputs = np.split(leaf.hints["multipliers"], [len(neurons)])
                used = np.flatnonzero(on_outputs * factors > 0)
                weights = hints(Hint.WEIGHT, atoms[used], (on_outputs * factors)[used])
                draft.cut(node, weights, hints(Hint.MULTIPLIER, neurons, on_neurons))
            if leaf.method in _PLAIN_METHODS:
                self._add_plain_cuts(node, list(limiting.values()))
            elif not has_multipliers:
                self.is_literal = False

    def _add_plain_cuts(self, node: int, atoms: list[int]) -> None:
        """For each atom, back-substitution, and intervals: a cut with no slope at all in the last layers."""
        flat = hints(Hint.MULTIPLIER, self._last_neurons, 0)
        is_affordable = len(flat) * len(atoms) * len(self._outline.leaves) <= _MOST_PLAIN_HINTS
        # Intervals also prove ties, such as that a ReLU is not below zero, and those need an exact leaf.
        may_tie = any(self._outline.statement.atoms[atom].strict for atom in atoms)
        self.is_literal &= is_affordable and len(atoms) <= _MOST_PLAIN_ATOMS and not may_tie
        for atom in atoms[:_MOST_PLAIN_ATOMS]:
            self._draft.cut(node, weight := hints(Hint.WEIGHT, [atom], self._outline.scale[atom]))
            if is_affordable:
                self._draft.cut(node, weight, flat)

    @cached_property
    def _last_neurons(self) -> Array:
        """Those of the layers from which an atom is reached through linear steps alone."""
        statement, found = self._outline.statement, [np.zeros(0, np.int64)]
        is_reached = np.zeros(statement.network.elements, bool)
        is_reached[statement.elements] = True
        for step in reversed(statement.network.steps):
            if isinstance(step, Neurons) and is_reached[step.span].any():
                found.append(np.arange(step.neurons.start, step.neurons.stop))
            elif is_reached[step.span].any():
                is_reached[step.index] = True
        return np.concatenate(found)

    def _has_own_box(self, case: int, notes: Notes) -> bool:
        """Whether the search bounded the neurons on the case's box, as the checker does, and not on a wider one."""
        problem = self._outline.problem
        own = (side[self._match.inputs, problem.box_of[case]] for side in (problem.lower, problem.upper))
        return "box" in notes and all(np.allclose(a[:, 0], b, 1e-12, 0) for a, b in zip(notes["box"], own, strict=True))

    def _add_splits(self, root: int, tree: Tree) -> tuple[Array, list[Tree]]:
        """Copies a tree's splits on inputs and neurons. Returns each node's number in the draft, and its tree."""
        trees, parents, variables, values = [tree], [], [], []
        for position, each in enumerate(trees):
            match each.split:
                case InputSplit(element, value):
                    variables.append(self._match.inputs[element])
                case NeuronSplit(layer, element, value, _):
                    variables.append(self._match.first_neuron[layer] + element)
                case _:
                    continue
            parents.append(position)
            values.append(value)
            trees += each.children
        draft, nodes = self._draft, np.append(root, len(self._draft) + np.arange(len(trees) - 1))
        if parents:
            draft.add(nodes[parents].repeat(2), np.tile([0, 1], len(parents)))
            for field, content in (("end", End.SPLIT), ("subject", variables), ("value", values)):
                draft.nodes[field][nodes[parents]] = content
        return nodes, trees

    def _add_journals(self, nodes: Array, trees: list[Tree], notes: Notes, atoms: Array, factors: Array) -> None:
        """The cuts that the compiled search noted."""
        journals = [tree.hints["cuts"] for tree in trees]
        kinds, indices, values = np.concatenate(journals).T
        owners, indices = nodes.repeat(list(map(len, journals))), indices.astype(np.int64)
        neurons, inputs = self._neurons_of(notes["layers"]), self._match.inputs[notes["free"]]
        table = hints(Hint.SHARE, indices, np.clip(values, -LARGEST_HINT, LARGEST_HINT))
        for kind, hint, numbers in (
            (CutNote.OUTPUT, Hint.WEIGHT, atoms),
            (CutNote.SIGN, Hint.PRICE, neurons),
            (CutNote.SLOPE, Hint.SLOPE, neurons),
            (CutNote.BOX, Hint.KEEP, inputs),
        ):
            own = np.flatnonzero(kinds == kind)
            table["kind"][own], table["index"][own] = hint, numbers[indices[own]]
            if kind == CutNote.OUTPUT:
                table["value"][own] *= factors[indices[own]]
        # A box that follows no cut is the one that the checker has anyway.
        starts = np.flatnonzero(kinds == CutNote.CUT)
        is_hint = (kinds != CutNote.CUT) & np.isin(owners, owners[starts])
        lengths = np.add.reduceat(is_hint, starts, dtype=np.int64) if len(starts) else starts
        self._draft.cuts(owners[starts], lengths, table[is_hint])

    def _add_lemmas(self, parent: int, lemmas: Lemmas) -> None:
        draft = self._draft
        roots = draft.add([parent] * len(lemmas), [LEMMA] * len(lemmas))
        draft.nodes["goal"][roots] = [self._match.first_neuron[each.node] + each.element for each in lemmas.values()]
        draft.nodes["sign"][roots] = [each.sign for each in lemmas.values()]
        for root, lemma in zip(roots.tolist(), lemmas.values(), strict=True):
            neurons = self._neurons_of(lemma.tree.hints["layers"])
            for node, tree in zip(*self._add_splits(root, lemma.tree), strict=True):
                if not tree.children:
                    draft.cut(node, hints(Hint.MULTIPLIER, neurons, tree.hints["multipliers"]))

    def _neurons_of(self, layers: tuple[Layer, ...]) -> Array:
        """The checker's variable for each neuron of a core."""
        if id(layers) not in self._neurons:
            parts = [self._match.first_neuron[layer.node] + layer.neurons for layer in layers]
            self._neurons[id(layers)] = np.concatenate([np.zeros(0, np.int64), *parts])
        return self._neurons[id(layers)]
