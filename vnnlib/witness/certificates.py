"""Handing an instance and a certificate to the checker."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from vnnkit.certificate.check import Checker, InvalidError
from vnnkit.certificate.format import SUFFIX, Certificate, MalformedError
from vnnkit.certificate.network import UncoveredError
from vnnkit.certificate.statement import Assertions, BoundModel
from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, locate, plain_name, read_bytes
from vnnkit.instance import Instance
from vnnkit.stopping import StoppedError
from vnnkit.witness.certificate_file import MAGIC, decode

_REPORT_SECONDS = 2.0


def is_certificate(path: PathLike) -> bool:
    """By its name or its content. A pipe is left unread."""
    return plain_name(path).suffix == SUFFIX or (locate(path).is_file() and read_bytes(path).startswith(MAGIC))


def read_certificate(path: PathLike) -> Certificate:
    try:
        return decode(read_bytes(path))
    except MalformedError as fault:
        raise error("malformed-certificate", str(fault), path) from None


def statement_of(instance: Instance) -> Assertions:
    """Raises UncoveredError."""
    ports = {name: (link.name, link.shape, link.dtype) for name, link in instance.links.items()}
    models = {name: BoundModel(model.proto, model.fed, ports) for name, model in instance.models.items()}
    try:
        with np.errstate(all="ignore"):
            return Assertions(instance.query, models)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as fault:
        # NumPy, or ONNX's reference implementation, met shapes or numbers that the checker has no reading for.
        raise UncoveredError(f"this instance ({type(fault).__name__}: {fault})") from None


def first_fault(
    instance: Instance,
    certificate: Certificate,
    name: str,
    jobs: int,
    progress: Callable[[str], None],
    stop: Callable[[], bool],
) -> tuple[Finding, float | None] | None:
    """Why the certificate, from the file of that name, proves nothing, and the bound that a leaf reached."""
    next_report = time.monotonic() + _REPORT_SECONDS

    def tick(done: int) -> None:
        nonlocal next_report
        if stop():
            raise StoppedError
        if time.monotonic() > next_report:
            next_report = time.monotonic() + _REPORT_SECONDS
            progress(f"checked {done:,} of {len(certificate.nodes):,} nodes")

    try:
        with np.errstate(all="ignore"), threadpool_limits(1, "blas"), ThreadPoolExecutor(jobs) as pool:
            leaf = next(Checker(statement_of(instance), certificate, pool, tick).open_leaves(), None)
    except UncoveredError as uncovered:
        return Finding("certificate-fails", f"the checker does not cover {uncovered}", name), None
    except InvalidError as fault:
        return Finding("certificate-fails", f"this does not fit the query and its models: {fault}", name), None
    if leaf is None:
        return None
    message = f"leaf {leaf.node} reaches the bound {leaf.bound:.3g}, and a proof needs it above 0"
    return Finding("certificate-fails", message, name), leaf.bound if np.isfinite(leaf.bound) else None
