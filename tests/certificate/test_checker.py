"""The checker by itself: its reading of ONNX, its bounds, its size, and its format as the specification states it."""

import json
import os
import re
import struct
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import operator_cases
import random_graphs
import vnnkit
from certified import errors, query_of
from support import ROOT, model, runtime, text_v1
from vnnkit.certificate import network as circuits
from vnnkit.certificate.bounds import Bounder, least_difference
from vnnkit.instance import open_instance
from vnnkit.witness.certificates import statement_of

COVERED = {
    *("Abs", "Add", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Conv", "DepthToSpace", "Div"),
    *("Dropout", "Expand", "Flatten", "Gather", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "HardSigmoid"),
    *("Identity", "LeakyRelu", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg", "Pad", "PRelu", "ReduceMax"),
    *("ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "Shape", "Sigmoid", "Slice", "Split"),
    *("Squeeze", "Sub", "Sum", "Tanh", "Tile", "Transpose", "Unsqueeze", "ConvTranspose"),
}


def values_at(circuit, point):
    values = np.zeros((circuit.elements, 1))
    values[: circuit.inputs, 0] = point
    for step in circuit.steps:
        is_linear = isinstance(step, circuits.Linear)
        values[step.span] = (
            step.forward(values) + step.bias if is_linear else circuits.FUNCTIONS[step.function](values[step.index])
        )
    return values[:, 0]


@pytest.mark.parametrize("name", operator_cases.ALL)
def test_an_operator_is_read_as_onnxruntime_runs_it_or_refused(name):
    network, random = operator_cases.build(name), np.random.default_rng(0)
    run, inputs = runtime(network), int(np.prod(operator_cases.ALL[name][1]))
    point = random.uniform(-2, 2, inputs).astype(np.float32)
    expected = run(point).ravel()
    instance = open_instance(query_of(text_v1(inputs, expected.size, box=(-2, 2))), network)
    try:
        assertions, refusal = statement_of(instance), ""
    except circuits.UncoveredError as uncovered:
        refusal = str(uncovered)
    if refusal:
        is_outside = name in operator_cases.BEYOND or {node.op_type for node in network.graph.node} - COVERED
        assert is_outside or re.search("automatic padding|interpolation", refusal)
        return
    outputs = assertions.element_of[inputs:]
    assert values_at(assertions.network, point)[outputs] == pytest.approx(expected, rel=1e-4, abs=1e-4)
    # On a box around the point, back-substitution must enclose its outputs, and closely.
    lower, upper = assertions.root()
    lower[:inputs, 0], upper[:inputs, 0] = point - 1e-3, point + 1e-3
    with np.errstate(all="ignore"):
        bounder = Bounder(assertions.network, lower, upper, 1)
        list(bounder.layers(by_intervals=np.ones(1, bool)))
        for chosen in (outputs[:64], outputs[-1:]):
            least = bounder.default_bounds(chosen, np.zeros(len(chosen), int), np.ones(len(chosen)))
            gaps = values_at(assertions.network, point)[chosen] - least
            assert 0 <= gaps.min() <= gaps.max() < 0.2


def random_case(seed):
    """A tame float32 graph of covered steps, a point, and onnxruntime's outputs there. None if the draw is invalid."""
    graph = random_graphs.Graph(np.random.default_rng(seed))
    graph.wildness, graph.input = 0, graph.input._replace(dtype=np.dtype(np.float32))
    graph.tensors, last = [graph.input], graph.input
    try:
        for _ in range(graph.choose([1, 1, 2, 3])):
            last = random_graphs.STEPS[graph.choose(sorted(COVERED & random_graphs.STEPS.keys()))](graph, last)
        network, point = graph.model(graph.node("Identity", last)), graph.numbers(graph.input.size, np.float32)
        expected = runtime(network)(point).ravel()
    except Exception:  # onnxruntime's refusals share no narrower base.
        return None
    return (network, point, expected) if expected.dtype == np.float32 and np.isfinite(expected).all() else None


def test_random_graphs_are_read_as_onnxruntime_runs_them_or_refused():
    rounds, read, wrong = int(os.environ.get("VNNKIT_GRAPHS", "150")), 0, []
    for seed in range(rounds):
        if (case := random_case(seed)) is None:
            continue
        network, point, expected = case
        with suppress(circuits.UncoveredError, vnnkit.VnnkitError):
            assertions = statement_of(open_instance(query_of(text_v1(point.size, expected.size)), network))
            values, read = values_at(assertions.network, point)[assertions.element_of[point.size :]], read + 1
            if not np.allclose(values, expected, 2e-3, 2e-3 * np.abs(expected).max() + 1e-5):
                wrong.append((seed, [node.op_type for node in network.graph.node]))
    assert (wrong, read > rounds / 3) == ([], True)


@given(st.sampled_from(["Relu", "Sigmoid", "Tanh"]), *[st.floats(-9, 9)] * 4)
def test_the_least_difference_is_the_least(function, weight, multiplier, first, second):
    low, high = sorted([first, second])
    points = np.append(np.linspace(low, high, 4001), np.clip(0, low, high))
    value = {"Relu": np.maximum(points, 0), "Sigmoid": 1 / (1 + np.exp(-points)), "Tanh": np.tanh(points)}[function]
    sampled = (weight * value - multiplier * points).min()
    with np.errstate(all="ignore"):
        [least] = least_difference(function, *(np.array([each]) for each in (weight, multiplier, low, high)))
    assert sampled - 1e-4 <= least <= sampled + 1e-13


def test_the_checker_is_short():
    lines = [line for path in Path(circuits.__file__).parent.glob("*.py") for line in path.read_text().splitlines()]
    assert len(list(filter(None, lines))) <= 1000


def written_from_the_specification(header, nodes, cuts):
    """Uses nothing of vnnkit: even the records' fields are read from the page. A cut is a list of hints."""
    page, layouts, table = (ROOT / "spec" / "certificate.md").read_text(), {}, None
    codes = {"uint32": "I", "int8": "b", "uint8": "B", "float64": "d"}
    for named, field, kind in re.findall(r"^\| (?:`(\w+)` )?\| `(\w+)` \| (\w+) \|", page, re.MULTILINE):
        layouts.setdefault(table := named or table, {})[field] = codes[kind]
    hints = [dict(zip(layouts["hints"], hint, strict=True)) for cut in cuts for hint in cut]
    tables = {"nodes": nodes, "cuts": [{"hints": len(cut)} for cut in cuts], "hints": hints}
    body = json.dumps(header | {name: len(records) for name, records in tables.items()}).encode() + b"\n"
    for name, fields in layouts.items():
        packed = [struct.pack("<" + "".join(fields.values()), *(r.get(f, 0) for f in fields)) for r in tables[name]]
        body += b"".join(map(bytes, zip(*packed, strict=True)))
    return b"vnncert 1\n" + zlib.compress(body)


def test_the_specification_s_example(tmp_path):
    path, network = tmp_path / "example", model("Y = Relu(X)", (1, 1))
    path.write_bytes(
        written_from_the_specification({"layers": [], "exact": []}, [{"refresh": 2, "cuts": 1}], [[(0, 2, 1.0)]])
    )
    assert vnnkit.validate(path, query_of(text_v1(1, 1, "(>= Y_0 2)")), network).verdict == "valid"
    assert vnnkit.validate(path, query_of(text_v1(1, 1, "(>= Y_0 0.75)")), network).margin == pytest.approx(-0.25)


def test_a_certificate_written_from_the_specification_alone(tmp_path):
    """`Y = relu(X) - relu(X)` is zero, but no single line shows that: the two ReLUs must be split."""
    network = model("A = Relu(X) B = Relu(X) Y = Sub(A, B)", (1, 1))
    # Atoms: 0 and 1 are the box, and 2 is the last assertion. The operands of the `or` have the atoms 3 and 4.
    query = query_of(text_v1(1, 1, "(or (>= Y_0 0.1) (< Y_0 0))", "(<= Y_0 5)"))
    header = {"layers": [["N", "B", 0], ["N", "A", 0]], "exact": [[[[4, "0x1"]], []]]}
    nodes = [
        {"refresh": 2, "end": 2, "subject": 1, "branches": 2},
        {"end": 1, "subject": 0, "value": 0.0, "branches": 2},
        {"end": 1, "subject": 1, "value": 0.0, "branches": 2},
        *[{"refresh": 1, "cuts": 1}] * 2,
        {"end": 3},
        {"end": 1, "subject": 2, "value": 0.0, "branches": 2},
        {"end": 3, "subject": 1},
        {"end": 3},
    ]
    # Where B is active and A is not, the price of A's sign makes up for it.
    header["exact"].append([[[4, "0x1"]], [[2, "0x1"]]])
    path = tmp_path / "foreign"
    path.write_bytes(written_from_the_specification(header, nodes, [[(0, 3, 1.0)]] * 2))
    validation = vnnkit.validate(path, query, network)
    assert (validation.verdict, errors(validation)) == ("valid", [])


def test_checking_loads_no_verifier_compiler_or_solver(tmp_path):
    onnx.save(model("Y = Relu(X)", (1, 1)), tmp_path / "net.onnx")
    (tmp_path / "query").write_text(text_v1(1, 1, "(>= Y_0 2)"))
    assert vnnkit.verify(tmp_path / "query", tmp_path / "net.onnx", proof=tmp_path / "proof").certificate
    program = "import sys, vnnkit; assert vnnkit.validate('proof', 'query', 'net.onnx').ok; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"vnnkit.verifier", "numba", "z3", "highspy", "scipy"} & set(loaded.stdout.split())
