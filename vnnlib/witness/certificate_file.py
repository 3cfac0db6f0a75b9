"""A certificate as bytes, as spec/certificate.md specifies them. The checker trusts nothing that is read here."""

import json
import zlib
from typing import Any

import numpy as np

from vnnkit import spec
from vnnkit.certificate.format import CUT, HINT, NODE, Certificate, MalformedError, require, within

MAGIC, VERSION = b"vnncert ", b"1\n"
_TABLES = {"nodes": NODE, "cuts": CUT, "hints": HINT}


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
    require(data.startswith(MAGIC), "this is not a certificate")
    require(data.startswith(MAGIC + VERSION), "only version 1 of the format can be read")
    try:
        unpacker = zlib.decompressobj()
        body = unpacker.decompress(data[len(MAGIC + VERSION) :], spec.limit("file-bytes") + 1)
        within("file-bytes", len(body))
        require(unpacker.eof and not unpacker.unused_data, "the compressed data is cut short, or more follows it")
        within("certificate-header", position := body.index(b"\n") + 1)
        header, tables = json.loads(body[:position]), {}
        for name, record in _TABLES.items():
            require(type(header[name]) is int and header[name] >= 0, f"`{name}` is not a count")
            planes = np.frombuffer(body, np.uint8, header[name] * record.itemsize, position)
            tables[name] = planes.reshape(record.itemsize, -1).T.copy().view(record)[:, 0]
            position += len(planes)
        require(position == len(body), "the tables are longer than the header says")
        layers = [(str(network), str(tensor), int(stage)) for network, tensor, stage in header["layers"]]
        exact = [(_multipliers(atoms), _multipliers(variables)) for atoms, variables in header["exact"]]
    except (zlib.error, ValueError, TypeError, KeyError, OverflowError, RecursionError) as fault:
        raise MalformedError(f"the data is damaged ({type(fault).__name__}: {fault})") from None
    return Certificate(layers, exact=exact, **tables)


def _multipliers(pairs: Any) -> dict[int, int]:
    for index, digits in pairs:
        require(type(index) is int and index >= 0, "an exact leaf has an index that is not a count")
        within("certificate-digits", len(digits))
    return {index: int(digits, 16) for index, digits in pairs}
