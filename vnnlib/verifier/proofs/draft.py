"""A certificate while it is put together, in any order."""

from collections.abc import Mapping

import numpy as np

from vnnkit.certificate.format import CUT, HINT, NODE, Certificate, End, Hint, ranges, starts
from vnnkit.certificate.statement import Assertions
from vnnkit.query.tree import Array

# The rank of a lemma among its node's children. Branches have the ranks from 0 on.
LEMMA = -1


class NoCertificateError(Exception):
    """Says why an `unsat` gets no certificate."""


def hints(kind: Hint, indices: Array | list[int], values: Array | float) -> Array:
    table = np.empty(len(indices), HINT)
    table["kind"], table["index"], table["value"] = kind, indices, values
    return table


class Draft:
    """Node 0 is the root. A new node is a leaf with nothing in it; `nodes[number]` is its record, to be filled in.

    Variables have the checker's own numbers until the draft is `finished`.
    """

    def __init__(self, statement: Assertions) -> None:
        self.statement = statement
        self.nodes, self._links, self._count = np.zeros(64, NODE), np.zeros((64, 2), np.int64), 1
        self._owners, self._lengths, self._hints = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0, HINT)]
        self._exact: list[tuple[Mapping[int, int], Mapping[int, int]]] = []

    def __len__(self) -> int:
        return self._count

    def add(self, parents: Array | list[int], ranks: Array | list[int]) -> Array:
        """New nodes, and their numbers. A parent may be among them."""
        first, self._count = self._count, self._count + len(parents)
        if self._count > len(self.nodes):
            self.nodes = np.concatenate([self.nodes, np.zeros(self._count, NODE)])
            self._links = np.concatenate([self._links, np.zeros((self._count, 2), np.int64)])
        self._links[first : self._count, 0], self._links[first : self._count, 1] = parents, ranks
        return np.arange(first, self._count)

    def end(self, node: int, end: End, subject: int, value: float = 0.0) -> None:
        record = self.nodes[node]
        record["end"], record["subject"], record["value"] = end, subject, value

    def split(self, node: int, variable: int, value: float) -> Array:
        """The branch where the variable is at most the value, and the one where it is at least that."""
        self.end(node, End.SPLIT, variable, value)
        return self.add([node, node], [0, 1])

    def split_disjunction(self, node: int, disjunction: int) -> list[tuple[int, int]]:
        """Each option, with its branch."""
        options = range(*self.statement.first_option[disjunction : disjunction + 2])
        self.end(node, End.DISJUNCTION, disjunction)
        return list(zip(options, self.add([node] * len(options), np.arange(len(options))).tolist(), strict=True))

    def close_exactly(self, node: int, weights: Mapping[int, int], prices: Mapping[int, int]) -> None:
        self.end(node, End.EXACT, len(self._exact))
        self._exact.append((weights, prices))

    def cut(self, node: int, *parts: Array) -> None:
        """One more cut for the node, with all these hints."""
        self.cuts(np.array([node]), np.array([sum(map(len, parts))]), *parts)

    def cuts(self, nodes: Array, lengths: Array, *parts: Array) -> None:
        """Cuts for these nodes, which take that many of the hints each."""
        self._owners.append(nodes)
        self._lengths.append(lengths)
        self._hints += parts

    def finished(self) -> tuple[Certificate, Array]:
        """The certificate, and for each of its nodes the number that it has here."""
        parents, ranks = self._links[1 : self._count].T
        nodes, owners = self.nodes[: self._count].copy(), np.concatenate(self._owners)
        nodes["lemmas"] = np.bincount(parents[ranks == LEMMA], minlength=len(nodes))
        nodes["branches"] = np.bincount(parents[ranks != LEMMA], minlength=len(nodes))
        nodes["cuts"] = np.bincount(owners, minlength=len(nodes))
        order = _breadth_first(parents, ranks)
        lengths = np.concatenate(self._lengths)
        cut_order = np.argsort(np.argsort(order)[owners], kind="stable")
        cuts = lengths[cut_order].astype(CUT)
        # Joining and ordering whole records as bytes is many times faster than field by field.
        whole = f"V{HINT.itemsize}"
        joined = np.concatenate([part.view(whole) for part in self._hints])
        table = joined.take(ranges(starts(lengths)[cut_order], lengths[cut_order])[1]).view(HINT)
        return self._renumbered(nodes[order], cuts, table), order

    def _renumbered(self, nodes: Array, cuts: Array, table: Array) -> Certificate:
        """A certificate has no variable for the zero that follows the inputs."""
        network = self.statement.network

        def public(variables: Array | int) -> Array:
            return np.where(np.greater(variables, network.inputs), np.subtract(variables, 1), variables)

        nodes["goal"] = public(nodes["goal"])
        nodes["subject"] = np.where(nodes["end"] == End.SPLIT, public(nodes["subject"]), nodes["subject"])
        table["index"] -= (table["kind"] > Hint.SHARE) & (table["index"] > network.inputs)
        exact = [(dict(atoms), {int(public(k)): v for k, v in prices.items()}) for atoms, prices in self._exact]
        return Certificate(list(network.named), nodes, cuts, table, exact)


def _breadth_first(parents: Array, ranks: Array) -> Array:
    """All nodes, level by level, given the parent and rank of each but the root."""
    children, counts = 1 + np.lexsort((ranks, parents)), np.bincount(parents, minlength=len(parents) + 1)
    firsts, levels = starts(counts), [np.zeros(1, np.int64)]
    while len(levels[-1]):
        levels.append(children[ranges(firsts[levels[-1]], counts[levels[-1]])[1]])
    return np.concatenate(levels)
