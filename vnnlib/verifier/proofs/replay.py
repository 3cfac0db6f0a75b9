"""Putting the trees that a search recorded into a draft."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vnnkit.certificate.format import Hint, Refresh
from vnnkit.verifier.bounds.core import Layer
from vnnkit.verifier.bounds.lemmas import Lemmas
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.proofs.draft import LEMMA, hints
from vnnkit.verifier.proofs.matching import Match
from vnnkit.verifier.proofs.outline import Outline
from vnnkit.verifier.tree import CaseSplit, InputSplit, NeuronSplit, Tree

Notes = Mapping[str, Any]
# These close a leaf with one bound for each limit. The others that leave no hints close only small leaves.
_PLAIN_METHODS = ("intervals", "one pass")
_SMALL_METHODS = ("stars", "z3")
_MOST_PLAIN_CUTS = 100


def trees_by_case(tree: Tree, cases: Array, notes: Notes) -> Iterator[tuple[int, Tree, Notes]]:
    """Each case, the tree that refutes it, and the hints of that tree's root and of the nodes above."""
    notes = {**notes, **tree.hints}
    if isinstance(tree.split, CaseSplit):
        for group, child in zip(tree.split.groups, tree.children, strict=True):
            yield from trees_by_case(child, group, notes)
    else:
        yield from ((case, tree, notes) for case in cases.tolist())


class Replay:
    """`is_literal` stays true while the checker will repeat the search's own bounds, up to rounding."""

    def __init__(self, outline: Outline, match: Match) -> None:
        self._outline, self._match, self._draft = outline, match, outline.draft
        self._neurons: dict[int, Array] = {}
        self._prepared: set[int] = set()
        self.is_literal = True

    def add_case(self, case: int, tree: Tree, notes: Notes) -> bool:
        """False if the search left no hints that could be used."""
        outline, draft = self._outline, self._draft
        if tree.method not in (None, "bound", *_PLAIN_METHODS, *_SMALL_METHODS) and "log" not in notes:
            return False
        if notes.get("lemmas") and outline.prepared[case] not in self._prepared:
            self._prepared.add(outline.prepared[case])
            self._add_lemmas(outline.prepared[case], notes["lemmas"])
        limiting = outline.limiting_atoms(case)
        atoms = np.array([limiting.get(output, -1) for output in self._match.outputs.tolist()], np.int64)
        factors = np.where(atoms >= 0, self._match.scales * outline.scale[atoms], 0)
        if "log" in notes:
            self._add_log(outline.leaves[case], notes, atoms, factors)
            return True
        for node, leaf in self._add_tree(outline.leaves[case], tree, notes.get("tightens", False)):
            if "multipliers" in leaf.hints and "layers" in notes:
                neurons = self._neurons_of(notes["layers"])
                on_neurons, on_outputs = np.split(leaf.hints["multipliers"], [len(neurons)])
                used = np.flatnonzero(on_outputs * factors > 0)
                weights = hints(Hint.WEIGHT, atoms[used], (on_outputs * factors)[used])
                draft.cut(node, weights, hints(Hint.MULTIPLIER, neurons, on_neurons))
            if leaf.method in _PLAIN_METHODS:
                for atom in list(limiting.values())[:_MOST_PLAIN_CUTS]:
                    draft.cut(node, hints(Hint.WEIGHT, [atom], outline.scale[atom]))
            self.is_literal &= leaf.method == "bound"
        return True

    def _add_tree(self, root: int, tree: Tree, refreshes: bool) -> Iterator[tuple[int, Tree]]:
        """Copies the splits on inputs and neurons, and yields what lies below them."""
        stack, draft = [(root, tree)], self._draft
        while stack:
            node, tree = stack.pop()
            if refreshes and draft.nodes[node]["refresh"] == Refresh.NONE:
                draft.nodes[node]["refresh"] = Refresh.SUBSTITUTE
            match tree.split:
                case InputSplit(element, value):
                    branches = draft.split(node, self._match.inputs[element], value)
                case NeuronSplit(layer, element, value, _):
                    branches = draft.split(node, self._match.first_neuron[layer] + element, value)
                case _:
                    yield node, tree
                    continue
            stack += zip(branches.tolist(), tree.children, strict=True)

    def _add_lemmas(self, parent: int, lemmas: Lemmas) -> None:
        draft = self._draft
        roots = draft.add([parent] * len(lemmas), [LEMMA] * len(lemmas))
        for root, lemma in zip(roots.tolist(), lemmas.values(), strict=True):
            draft.nodes[root]["goal"] = self._match.first_neuron[lemma.node] + lemma.element
            draft.nodes[root]["sign"] = lemma.sign
            neurons = self._neurons_of(lemma.tree.hints["layers"])
            for node, leaf in self._add_tree(root, lemma.tree, False):
                draft.cut(node, hints(Hint.MULTIPLIER, neurons, leaf.hints["multipliers"]))

    def _neurons_of(self, layers: tuple[Layer, ...]) -> Array:
        """The checker's variable for each neuron of a core."""
        if id(layers) not in self._neurons:
            parts = [self._match.first_neuron[layer.node] + layer.neurons for layer in layers]
            self._neurons[id(layers)] = np.concatenate([np.zeros(0, np.int64), *parts])
        return self._neurons[id(layers)]

    def _add_log(self, root: int, notes: Notes, atoms: Array, factors: Array) -> None:
        pass
