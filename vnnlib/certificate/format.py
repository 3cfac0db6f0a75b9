"""Reading and writing the bytes that spec/certificate.md specifies."""

import json
import zlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from vnnkit import spec
from vnnkit.query.tree import Array

SUFFIX = ".vnncert"
MAGIC, VERSION = b"vnncert ", b"1\n"
LARGEST_HINT = 1e50

Refresh = IntEnum("Refresh", ["NONE", "SUBSTITUTE", "BOTH"], start=0)
End = IntEnum("End", ["LEAF", "SPLIT", "DISJUNCTION", "EXACT"], start=0)
Hint = IntEnum("Hint", ["WEIGHT", "SHARE", "SLOPE", "MULTIPLIER", "PRICE", "KEEP"], start=0)

_PREPARATION = [("goal", "<u4"), ("sign", "i1"), ("refresh", "u1"), ("lemmas", "<u4"), ("cuts", "<u4")]
NODE = np.dtype([*_PREPARATION, ("end", "u1"), ("subject", "<u4"), ("value", "<f8"), ("branches", "<u4")])
CUT = np.dtype([("hints", "<u4")])
HINT = np.dtype([("kind", "u1"), ("index", "<u4"), ("value", "<f8")])
_TABLES = {"nodes": NODE, "cuts": CUT, "hints": HINT}


class MalformedError(Exception):
    """The bytes are not a certificate."""


@dataclass(frozen=True)
class Certificate:
    """Nodes are in breadth-first order. Each entry of `exact` has whole multipliers for atoms, and for variables."""

    layers: list[tuple[str, str, int]]
    nodes: Array
    cuts: Array
    hints: Array
    exact: list[tuple[dict[int, int], dict[int, int]]]

    @cached_property
    def first_child(self) -> Array:
        return 1 + starts(self.nodes["lemmas"].astype(np.int64) + self.nodes["branches"])

    @cached_property
    def first_cut(self) -> Array:
        return starts(self.nodes["cuts"])

    @cached_property
    def first_hint(self) -> Array:
        return starts(self.cuts["hints"])


def starts(counts: Array) -> Array:
    """Where each of some lists begins when they are joined, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(firsts: Array, counts: Array) -> tuple[Array, Array]:
    """For all the ranges `first, ..., first + count - 1` joined: which range each number is from, and the numbers."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, (firsts - starts(counts)[:-1])[owners] + np.arange(len(owners))


def encode(certificate: Certificate) -> bytes:
    exact = [[[[index, hex(value)] for index, value in part.items()] for part in leaf] for leaf in certificate.exact]
    header = {"layers": certificate.layers, "exact": exact} | {key: len(getattr(certificate, key)) for key in _TABLES}
    packer = zlib.compressobj(1)
    parts = [MAGIC, VERSION, packer.compress(json.dumps(header).encode() + b"\n")]
    for name, record in _TABLES.items():
        planes = getattr(certificate, name).view(np.uint8).reshape(-1, record.itemsize).T
        parts += [packer.compress(plane.tobytes()) for plane in planes]
    return b"".join([*parts, packer.flush()])


def decode(data: bytes) -> Certificate:
    _require(data.startswith(MAGIC), "this is not a certificate")
    _require(data.startswith(MAGIC + VERSION), "only version 1 of the format can be read")
    try:
        unpacker = zlib.decompressobj()
        body = unpacker.decompress(data[len(MAGIC + VERSION) :], spec.limit("file-bytes") + 1)
        _within("file-bytes", len(body))
        _require(unpacker.eof and not unpacker.unused_data, "the compressed data is cut short, or more follows it")
        _within("certificate-header", position := body.index(b"\n") + 1)
        header, tables = json.loads(body[:position]), {}
        for name, record in _TABLES.items():
            _require(type(header[name]) is int and header[name] >= 0, f"`{name}` is not a count")
            planes = np.frombuffer(body, np.uint8, header[name] * record.itemsize, position)
            tables[name] = planes.reshape(record.itemsize, -1).T.copy().view(record)[:, 0]
            position += len(planes)
        _require(position == len(body), "the tables are longer than the header says")
        layers = [(str(network), str(tensor), int(stage)) for network, tensor, stage in header["layers"]]
        exact = [(_multipliers(atoms), _multipliers(variables)) for atoms, variables in header["exact"]]
    except (zlib.error, ValueError, TypeError, KeyError, OverflowError, RecursionError) as fault:
        raise MalformedError(f"the data is damaged ({type(fault).__name__}: {fault})") from None
    check_structure(certificate := Certificate(layers, exact=exact, **tables))
    return certificate


def _multipliers(pairs: Any) -> dict[int, int]:
    for index, digits in pairs:
        _require(type(index) is int and index >= 0, "an exact leaf has an index that is not a count")
        _within("certificate-digits", len(digits))
    return {index: int(digits, 16) for index, digits in pairs}


def check_structure(certificate: Certificate) -> None:
    nodes, hints, first_child = certificate.nodes, certificate.hints, certificate.first_child
    _require(first_child[-1] == len(nodes), "the nodes do not form one tree: a branch is missing, or left over")
    _require(certificate.first_cut[-1] == len(certificate.cuts), "the nodes do not account for the cuts")
    _require(certificate.first_hint[-1] == len(hints), "the cuts do not account for the hints")
    _require(len(set(certificate.layers)) == len(certificate.layers), "a layer is listed twice")
    _within("certificate-cuts", nodes["cuts"].max())
    depth, reached = 0, 1
    while reached < len(nodes):
        _require(first_child[reached] > reached, "the nodes do not form one tree: some have no parent")
        _within("certificate-depth", depth := depth + 1)
        reached = first_child[reached]
    known = (nodes["refresh"] <= max(Refresh)) & (nodes["end"] <= max(End)) & np.isin(nodes["sign"], (-1, 0, 1))
    _require(known.all() and (hints["kind"] <= max(Hint)).all(), "a node or a hint is of an unknown kind")
    sized = np.isfinite(nodes["value"]).all() and (np.abs(hints["value"]) <= LARGEST_HINT).all()
    _require(sized, "a number is NaN, infinite or too large")
    signed = (hints["value"][hints["kind"] <= Hint.SHARE] >= 0).all()
    signed &= all(weight >= 0 for weights, _ in certificate.exact for weight in weights.values())
    _require(signed, "the multiplier of an inequality is negative")
    _require((nodes["subject"][nodes["end"] == End.EXACT] < len(certificate.exact)).all(), "an exact leaf is missing")


def _within(limit: str, count: int) -> None:
    _require(count <= spec.limit(limit), spec.limit_message(limit))


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise MalformedError(complaint)
