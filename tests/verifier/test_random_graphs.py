"""On random graphs, a query that is pinned to onnxruntime's own output is never `unsat`, and nothing is an error.

`VNNKIT_SEEDS=0:50000 pytest tests/verifier/test_random_graphs.py` is the long run.
"""

import itertools
import math
import os
import re
import time
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import vnnkit
from random_graphs import STEPS, InvalidGraphError, draw
from vnnkit.instance import open_instance
from vnnkit.model.model import Model, load_model
from vnnkit.verifier.control import Control, StoppedError
from vnnkit.verifier.lowering.network import OPERATORS
from vnnkit.verifier.solve import solve

SEEDS = range(*map(int, os.environ.get("VNNKIT_SEEDS", "0:400").split(":")))
_BATCH = 100
# A false proof comes from the first bounds, so a long search would add nothing.
_MOST_CHECKS, _MOST_SECONDS = 20, 5
# Attributes that ONNX leaves open, or that it and onnxruntime read differently, are refused by name.
_AMBIGUOUS = re.compile("onnxruntime|wholly in the padding")


class Case(NamedTuple):
    model: Model
    point: np.ndarray
    output: np.ndarray
    pinned: str
    far: str


def literal(value):
    """With no exponent. It reads back as the same float."""
    return str(value) if isinstance(value, int | np.integer) else np.format_float_positional(float(value), trim="0")


def elements(name, array):
    for index in np.ndindex(array.shape):
        yield name + (f"[{','.join(map(str, index))}]" if index else ""), array[index]


def box_around(graph, point):
    """From the point alone to no bounds at all."""
    style = graph.choose(["point", "point", "near", "near", "wide", "wide", "open"])
    for name, value in elements("X", point):
        ends = [value, value]
        if style == "near" and point.dtype.kind == "f":
            ends = [np.nextafter(value, point.dtype.type(sign * np.inf)) for sign in (-1, 1)]
        elif style != "point":
            ends = sorted([value, graph.numbers((), point.dtype)[()]])
        if style == "point":
            yield f"(== {name} {literal(value)})"
            continue
        for relation, end in zip((">=", "<="), ends, strict=True):
            if np.isfinite(end) and not (style == "open" and graph.chance()):
                yield f"({relation} {name} {literal(end)})"


def pin(term, value):
    """What holds of a term with this value. Nothing holds of NaN."""
    if isinstance(value, int | np.integer) or np.isfinite(value):
        return [f"(== {term} {literal(value)})"]
    largest = np.finfo(value.dtype).max
    return (
        []
        if np.isnan(value)
        else [f"(> {term} {literal(largest)})" if value > 0 else f"(< {term} {literal(-largest)})"]
    )


def random_term(graph, variables, depth=2):
    """The text of a term, and its value as the scorer computes it: Python's numbers take the type that they meet."""
    if not depth:
        name, value = graph.choose(variables)
        if graph.chance(0.6):
            return name, value if value.dtype.kind == "f" else int(value)
        number = graph.numbers((), value.dtype)[()]
        return literal(number), float(number)
    texts, values = zip(
        *(random_term(graph, variables, graph.choose([0, depth - 1])) for _ in range(graph.choose([2, 3]))), strict=True
    )
    symbol = graph.choose("+-*")
    value = {"+": sum(values), "-": values[0] - sum(values[1:]), "*": math.prod(values)}[symbol]
    return f"({symbol} {' '.join(texts)})", value


def conditions_on(graph, output):
    variables = list(elements("Y", output))
    if graph.chance(0.8):
        return [condition for name, value in variables for condition in pin(name, value)]
    term, value = random_term(graph, variables)
    if output.dtype.kind != "f":
        return pin(term, int(value)) if "Y" in term and abs(value) <= np.iinfo(output.dtype).max else []
    return pin(term, value) if "Y" in term else []


def query_text(point, output, conditions, real=False):
    ports = " ".join(
        f"(declare-{role} {name} {'real' if real else array.dtype} {list(array.shape)})"
        for role, name, array in (("input", "X", point), ("output", "Y", output))
    )
    return "\n".join([f"(vnnlib-version <2.0>) (declare-network N {ports})", *(f"(assert {c})" for c in conditions)])


def divides_integers(graph):
    """The least integer divided by -1 kills the process inside onnxruntime."""
    types = {tensor.name: tensor.dtype for tensor in graph.tensors}
    return any(node.op_type == "Div" and types[node.output[0]].kind == "i" for node in graph.nodes)


def random_case(seed):
    """The seeds take turns at the step that comes first."""
    random, first = np.random.default_rng(seed), list(STEPS)[seed % len(STEPS)]
    for _ in range(2000):
        try:
            graph, last = draw(random, first)
            if divides_integers(graph) and (graph.wildness or graph.input.dtype.kind == "f"):
                continue
            model, point = load_model(graph.model(last)), graph.numbers(graph.input.shape, graph.input.dtype)
            [output] = model.run({"X": point}, [last.name])
        except (InvalidGraphError, vnnkit.VnnkitError):
            continue
        box = list(box_around(graph, point))
        pinned = query_text(point, output, [*box, *conditions_on(graph, output)] or ["(<= 0 1)"])
        beyond = f"(>= {next(elements('Y', output))[0]} {literal(1e99)})"
        return Case(model, point, output, pinned, query_text(point, output, [*box, beyond], real=True))
    raise AssertionError(f"no graph that begins with {first} runs")


def answer(text, model, attack=False):
    """As `verify`, but in this thread and for a fixed amount of work."""
    calls = itertools.count()
    control = Control(time.monotonic() + _MOST_SECONDS, 1, attack, None, stop=lambda: next(calls) > _MOST_CHECKS)
    try:
        return solve(open_instance(vnnkit.parse_query(text), model), control).answer
    except StoppedError:
        return "timed-out"
    except vnnkit.VnnkitError as fault:
        if all(finding.code == "unsupported" and _AMBIGUOUS.search(finding.message) for finding in fault.findings):
            return "refused"
        raise


def fault_of(seed):
    """The far query is over the reals, and has the lowering compared with onnxruntime."""
    with np.errstate(all="ignore"):
        case = random_case(seed)
    try:
        if answer(case.pinned, case.model, attack=seed % 16 == 0) != "unsat":
            if seed // len(STEPS) % 3 == 0:
                answer(case.far, case.model)
            return None
        judged = vnnkit.validate({"X": case.point}, vnnkit.parse_query(case.pinned), case.model).verdict
        fault = f"unsat, and the planted witness is {judged}"
    except Exception as raised:
        fault = repr(raised)
    return f"seed {seed}: {fault}\n{onnx.printer.to_text(case.model.proto.graph)}\n{case.point!r} gives {case.output!r}"


@pytest.mark.parametrize("start", SEEDS[::_BATCH])
def test_a_pinned_output_is_never_refuted_and_nothing_is_an_error(start):
    faults = list(filter(None, map(fault_of, range(start, min(start + _BATCH, SEEDS.stop)))))
    assert not faults, "\n\n".join(faults)


def two_copies(seed):
    """A second copy at a point whose elements are equal to the first one's, or beside them, and a query that fits."""
    case, random = random_case(seed), np.random.default_rng(seed)
    moved = case.point + (random.choice([0, 0, 1, -1], case.point.shape) * random.choice([1e-3, 1])).astype(
        case.point.dtype
    )
    moved = np.where(np.isfinite(moved), moved, case.point)
    [output] = case.model.run({"X": moved}, [case.model.outputs[0].name])
    conditions = []
    for (x, a), (u, b) in zip(elements("X", case.point), elements("U", moved), strict=True):
        conditions += [
            f"({r} {name} {literal(end)})" for name in (x, u) for r, end in ((">=", min(a, b)), ("<=", max(a, b)))
        ]
        conditions.append(f"({relation(a, b)} {x} {u})")
    for (y, a), (v, b) in zip(elements("Y", case.output), elements("V", output), strict=True):
        conditions += [] if np.isnan([a, b]).any() else [f"({relation(a, b)} {y} {v})"]
    head = query_text(case.point, case.output, [])
    twin = (
        head[head.index("(declare-network") :]
        .replace(" N ", " M (equal-to N) ")
        .replace(" X ", " U ")
        .replace(" Y ", " V ")
    )
    return "\n".join([head, twin, *(f"(assert {each})" for each in conditions)]), case.model


def relation(a, b):
    return "==" if a == b else "<" if a < b else ">"


@pytest.mark.parametrize("start", SEEDS[:: 4 * _BATCH])
def test_two_copies_may_stand_in_the_order_that_onnxruntime_gives_them(start):
    for seed in range(start, start + _BATCH):
        try:
            with np.errstate(all="ignore"):
                text, model = two_copies(seed)
        except vnnkit.VnnkitError:
            continue
        assert answer(text, model) != "unsat", seed


def test_every_operator_of_the_verifier_is_drawn():
    assert set(OPERATORS) <= set(STEPS)
