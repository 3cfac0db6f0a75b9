"""Inputs that matter only through a rounding, against brute force on onnxruntime and against fractions."""

import itertools
from fractions import Fraction

import numpy as np
import onnx.parser
import pytest

import vnnkit
from support import codes, model, random_layers, runtime, text_v1
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import Affine, Graph, Node, Unary
from vnnkit.verifier.network.midpoints import least_outputs
from vnnkit.verifier.network.operators import Dense
from vnnkit.verifier.search import strategy

ROUNDINGS = {
    "floor": "R = Floor(X)",
    "ceil": "R = Ceil(X)",
    "round": "R = Round(X)",
    "cast": "I = Cast<to=7>(X) R = Cast<to=1>(I)",
    "negated": "N = Neg(X) F = Floor(N) G = Floor(X) R = Sub(F, G)",
}
# Zeros over two entries of a row, from the position that the first input gives; the second picks the row.
PATCH = """
    I = Cast<to=7>(X) P = Gather(I, Zero) Q = Gather(I, One) E = Add(P, Two)
    Cut = Slice(Places, P, E) Size = Shape(Cut) Zeros = ConstantOfShape(Size) Where = Unsqueeze(Cut, One)
    Mask = ScatterND(Ones, Where, Zeros) Row = Gather(Image, Q) Seen = Mul(Row, Mask) H = Relu(Seen) Y = MatMul(H, W)
"""


def answer(proto, *assertions, inputs=2, box=(-1, 1), **options):
    query = vnnkit.parse_query(text_v1(inputs, 1, *assertions, box=box))
    return vnnkit.verify(query, proto, attack=False, **options).answer


def largest_on_quarters(proto, low, high):
    run, grid = runtime(proto), np.arange(4 * low, 4 * high + 1) / 4
    return max(run(np.array(point)).item() for point in itertools.product(grid, grid))


def patch_model(seed):
    random = np.random.default_rng(seed)
    weights = {"Image": random.normal(size=(6, 6)), "W": random.normal(size=(6, 1)), "Ones": np.ones(6)}
    return model(PATCH, (2,), weights | {"Zero": [0], "One": [1], "Two": [2], "Places": np.arange(6)})


@pytest.mark.parametrize("name", ROUNDINGS)
@pytest.mark.parametrize("box", [(-2, 3), (-1.5, 0.5), (0.25, 2.75)])
def test_a_network_behind_a_rounding_is_decided_on_both_sides_of_its_maximum(name, box):
    (first, bias), (second, _) = random_layers([2, 8, 1], seed=len(name))
    body = f"{ROUNDINGS[name]} Z = Gemm<transB=1>(R, A, B) S = Sin(Z) Y = Gemm<transB=1>(S, C)"
    proto = model(body, (1, 2), {"A": first, "B": bias, "C": second})
    most = largest_on_quarters(proto, *box)
    assert answer(proto, f"(>= Y_0 {most - 1e-4:.6f})", box=box) == "sat"
    assert answer(proto, f"(>= Y_0 {most + 1e-4:.6f})", box=box) == "unsat"


@pytest.mark.parametrize("seed", range(4))
def test_slices_and_scatters_at_varying_positions_are_decided(seed):
    most = largest_on_quarters(proto := patch_model(seed), 0, 5)
    assert answer(proto, f"(>= Y_0 {most - 1e-4:.6f})", box=(0, 5)) == "sat"
    assert answer(proto, f"(>= Y_0 {most + 1e-4:.6f})", box=(0, 5)) == "unsat"


@pytest.mark.parametrize("element_type", ["real", "int64"])
def test_tokens_that_enter_an_embedding_are_tried_one_by_one(element_type):
    random = np.random.default_rng(0)
    table, weights = random.integers(-9, 10, (20, 4)), random.integers(-9, 10, (4, 1))
    body = "E = Gather(T, X) A = Abs(E) M = MatMul(A, W) Y = ReduceSum<keepdims=0>(M, Z)"
    text = f"net (int64[2] X) => (int64[1] Y) {{ {body} }}"
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {text}')
    stored = {"T": table, "W": weights, "Z": np.array([0])}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in stored.items())
    most = 2 * (np.abs(table) @ weights).max()
    for limit, expected in ((most, "sat"), (most + 1, "unsat")):
        ports = f"(declare-input X {element_type} [2]) (declare-output Y {element_type} [1])"
        point = ".0" if element_type == "real" else ""
        bounds = "".join(f"(assert (and (>= X[{at}] 0{point}) (<= X[{at}] 19{point})))" for at in range(2))
        query = f"(vnnlib-version <2.0>) (declare-network f {ports}) {bounds} (assert (>= Y[0] {limit}{point}))"
        assert vnnkit.verify(vnnkit.parse_query(query), proto, attack=False).answer == expected


def test_the_end_of_a_range_is_a_cell_of_its_own():
    proto = model("I = Cast<to=7>(X) M = Mod(I, K) Y = Cast<to=1>(M)", (1,), {"K": [63]})
    assert answer(proto, "(>= Y_0 61.5)", inputs=1, box=(0, 62)) == "sat"
    assert answer(proto, "(>= Y_0 61.5)", inputs=1, box=(0, 61.99)) == "unsat"


def test_whole_numbers_among_many_bounds_are_exact():
    """One float below 1, a floor would be 0."""
    proto = model("F = Floor(X) S = Sin(F) Y = ReduceMin(S)", (40,))
    assert answer(proto, "(<= Y_0 0.5)", inputs=40, box=("1.000", "1.9")) == "unsat"


@pytest.mark.parametrize("limit", ["(>= (+ X_0 X_1) 1.9)", "(or (<= X_0 0.01) (>= X_0 0.99))", "(> X_0 0.9)"])
def test_an_input_that_the_query_uses_otherwise_is_not_lost_in_a_cell(limit):
    proto = model("F = Floor(X) Y = ReduceSum(F)", (2,))
    assert answer(proto, limit, "(<= Y_0 0.5)", box=(0, 1)) == "sat"


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "cast"])
def test_a_tie_in_a_cell_is_settled_exactly(name):
    proto = model(f"{ROUNDINGS[name]} Y = MatMul(R, W)", (1, 2), {"W": [[0.25], [0.5]]})
    assert answer(proto, "(>= Y_0 1.5)", box=(0, 2)) == "sat"
    assert answer(proto, "(> Y_0 1.5)", box=(0, 2)) == "unsat"


def test_cells_combine_with_inputs_that_vary_freely():
    proto = model("A, B = Split(X) F = Floor(A) S = Sin(F) Y = Mul(S, B)", (2,))
    assert answer(proto, "(>= Y_0 8.9)", box=(0, 9)) == "sat"
    assert answer(proto, "(>= Y_0 8.91)", box=(0, 9)) == "unsat"


def test_running_every_cell_is_no_proof_where_exact_arithmetic_has_a_solution():
    """float32 loses the 1 that is added to 2^25, so that onnxruntime gives 0 in each cell."""
    proto = model("F = Floor(X) S = Add(F, C) Y = Sub(S, C)", (1,), {"C": [2.0**25]})
    assert answer(proto, "(>= Y_0 0.5)", inputs=1, box=(0, 1.5)) == "unknown"


def test_a_shape_that_depends_on_the_cell_is_refused():
    proto = model("I = Cast<to=7>(X) S = Slice(W, Z, I) Y = ReduceSum(S)", (1,), {"W": np.ones(5), "Z": [0]})
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        answer(proto, "(>= Y_0 2.5)", inputs=1, box=(1, 4))
    assert set(codes(refusal.value.findings)) == {"unsupported"}


@pytest.mark.parametrize("thorough", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_midpoint_arithmetic_holds_against_fractions(seed, thorough):
    random, as_fractions = np.random.default_rng(seed), np.vectorize(Fraction)
    point = random.normal(size=(20, 1))
    lower, upper = point - seed * 1e-3, point + seed * 1e-3
    node = source = Node(20)
    exact = as_fractions(np.hstack([np.where(random.random((20, 3)) < 0.5, lower, upper), point]))
    for size in (20, 20, 20, 4):
        weights, bias = random.normal(size=(size, 20)), random.normal(size=(size, 1))
        node, exact = Affine(size, ((node, Dense(weights)),), bias), as_fractions(weights) @ exact + as_fractions(bias)
        if size > 4:
            node, exact = Unary(size, node, RELU), np.maximum(exact, 0)
    least = least_outputs(Graph(source, node), lower, upper, thorough)
    assert (as_fractions(least) <= exact).all()
    assert seed or (exact - least < 1e-9).all()


@pytest.mark.parametrize("comparison", ["Equal", "GreaterOrEqual", "LessOrEqual", "Greater", "Less"])
def test_a_count_of_equal_classes_is_proved_by_intervals_alone(comparison, monkeypatch):
    """Each of 30 rows keeps its class on the box, so every comparison is a tie."""
    labels = np.random.default_rng(0).integers(3, size=30)
    body = f"S = Reshape(X, Shape) Z = Add(S, Lead) A = ArgMax<axis=1, keepdims=0>(Z) E = {comparison}(A, Labels) "
    constants = {"Shape": [30, 3], "Lead": 3.0 * np.eye(3)[labels], "Labels": labels}
    proto = model(body + "F = Cast<to=1>(E) Y = ReduceSum(F)", (90,), constants)
    count = runtime(proto)(np.zeros(90)).item()
    assert answer(proto, f"(>= Y_0 {count - 0.5})", f"(<= Y_0 {count + 0.5})", inputs=90) == "sat"
    monkeypatch.delattr(strategy, "_groups")
    assert answer(proto, f"(or (<= Y_0 {count - 0.5}) (>= Y_0 {count + 0.5}))", inputs=90) == "unsat"
