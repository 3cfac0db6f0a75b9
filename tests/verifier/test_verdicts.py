"""Verdicts against z3, against planted witnesses, and against published results."""

import csv
import gc
import itertools
import threading
from fractions import Fraction

import numpy as np
import pytest

import vnnkit
from exact_optimum import exact_maximum
from support import BENCHMARKS, DATA, codes, mlp, model, needs_data, random_layers, runtime, text_v1
from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.bounds.tightening import TighteningBudget
from vnnkit.verifier.control import Control
from vnnkit.verifier.results import NOTHING_FOUND
from vnnkit.verifier.search import strategy as search


@pytest.mark.parametrize("method", ["auto", "complete", "mixed", "over-approx"])
@pytest.mark.parametrize(
    ("sizes", "seed"), [(sizes, seed) for sizes in [(2, 4, 4, 1), (3, 6, 1), (2, 8, 7, 1)] for seed in range(3)]
)
def test_each_method_agrees_with_z3_on_either_side_of_the_maximum(sizes, seed, method):
    maximum, network = exact_maximum(sizes, seed), mlp(random_layers(sizes, seed))
    for shift, truth in [(Fraction(-1, 1000), "sat"), (Fraction(1, 1000), "unsat"), (Fraction(100), "unsat")]:
        query = vnnkit.parse_query(text_v1(sizes[0], 1, f"(>= Y_0 {maximum + shift})"))
        answer = vnnkit.verify(query, network, method=method, attack=False, timeout=60).answer
        assert answer == truth or (answer == "unknown" and method in ("mixed", "over-approx") and shift < 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_maximum_itself_is_settled(seed):
    maximum, network = exact_maximum((2, 4, 4, 1), seed), mlp(random_layers((2, 4, 4, 1), seed))
    closed, strict = (
        vnnkit.verify(vnnkit.parse_query(text_v1(2, 1, f"({r} Y_0 {maximum})")), network, timeout=60)
        for r in (">=", ">")
    )
    assert closed.answer in ("sat", "unknown")
    # The model's own rounding may carry it past the exact maximum.
    assert strict.answer == "unsat" or Fraction(float(strict.witness.values["Y"][0])) > maximum


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Elu"])
@pytest.mark.parametrize("sizes", [(4, 16, 16, 3), (24, 12, 12, 12, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_a_planted_witness_is_never_excluded(activation, sizes, seed):
    network, random = mlp(random_layers(sizes, seed), activation), np.random.default_rng(seed)
    outputs = np.array(list(map(runtime(network), random.choice([-0.5, 0.5], (300, sizes[0])))))[:, 0]
    best = outputs[(outputs[:, 0] - outputs[:, 1]).argmax()].astype(float)
    conditions = [f"(>= (- Y_0 Y_1) {best[0] - best[1] - 1e-4})", f"(or (<= Y_2 {best[2] + 1e-3}) (>= Y_2 99))"]
    query = vnnkit.parse_query(text_v1(sizes[0], 3, *conditions, box=(-0.5, 0.5)))
    assert vnnkit.verify(query, network, attack=False, timeout=3).answer != "unsat"
    assert vnnkit.verify(query, network, timeout=30).answer == "sat"


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_neurons_bounds_from_their_own_searches_are_tighter_and_still_hold(activation, monkeypatch):
    layers, caught = random_layers((20, 10, 10, 10, 1), 5), []
    monkeypatch.setattr(search, "_search_core", lambda *arguments: caught.append(arguments) or NOTHING_FOUND)
    vnnkit.verify(vnnkit.parse_query(text_v1(20, 1, "(>= Y_0 0)")), mlp(layers, activation), attack=False)
    (problem, core, _), referee = caught[0], Control(np.inf, 2, False, None, print)
    with np.errstate(all="ignore"):
        careful = reduce_graph(problem.graph, *core.box, referee, TighteningBudget(5, 24), core)
    values = problem.graph.evaluate(np.random.default_rng(0).choice([-1.0, 1.0], (20, 100_000)))
    for node, (low, high) in careful.entering.items():
        assert ((low <= values[node.source]) & (values[node.source] <= high)).all()
    assert (high - low).sum() < 0.9 * np.subtract(*core.entering[node][::-1]).sum()


def test_many_choices_are_taken_one_at_a_time():
    network, choices = model("Y = Relu(X)", (40,)), [f"(or (<= X_{i} -0.5) (>= Y_{i} 0.5))" for i in range(40)]
    assert vnnkit.verify(vnnkit.parse_query(text_v1(40, 40, *choices)), network, timeout=60).answer == "sat"
    closed = text_v1(40, 40, *choices, "(>= X_39 0)", "(<= Y_39 0.25)")
    assert vnnkit.verify(vnnkit.parse_query(closed), network, timeout=60).answer == "unsat"


def test_solutions_that_no_float_reaches_give_unknown():
    query = vnnkit.parse_query(text_v1(1, 1, "(> Y_0 1.00000001)", "(< Y_0 1.00000002)", box=(0, 2)))
    verdict = vnnkit.verify(query, model("Y = Relu(X)", (1,)))
    assert (verdict.answer, "over the reals" in verdict.meaning) == ("unknown", True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_queries_count_the_rounding_of_their_type(dtype):
    large, name = 4 / float(np.finfo(dtype).eps), np.dtype(dtype).name
    network = model("S = Add(X, C) R = Relu(S) Y = Sub(R, C)", (1,), {"C": [large]}, opset=14, dtype=dtype)
    head = f"(vnnlib-version <2.0>)(declare-network N (declare-input X {name} [1]) (declare-output Y {name} [1]))"
    answers = [
        vnnkit.verify(
            vnnkit.parse_query(f"{head}(assert (and (>= X[0] 0.5) (<= X[0] 1.0) {condition}))"),
            network,
            attack=False,
            timeout=20,
        ).answer
        for condition in ("(<= Y[0] 0.25)", "(>= Y[0] 10000.0)")
    ]
    assert answers[0] != "unsat"
    assert answers[1] == "unsat"


def published(name):
    path = BENCHMARKS / name / "expected.csv"
    rows = csv.reader(path.read_text().splitlines()) if path.exists() else []
    return [(path.parent / query, path.parent / network, verdict) for network, query, verdict in rows]


@needs_data
@pytest.mark.parametrize("attack", [True, False])
@pytest.mark.parametrize("name", ["traps", "acc", "rl", "acasxu", "collins_rul"])
def test_published_benchmarks(name, attack, tmp_path):
    done = vnnkit.run(BENCHMARKS / name, tmp_path, attack=attack, timeout=60)
    assert [result.outcome.answer for result in done.results] == [verdict for *_, verdict in published(name)]


@needs_data
def test_the_cruise_controllers_are_violated_by_every_route():
    for query, network, _ in published("acc"):
        assert vnnkit.verify(query, network, method="complete").answer == "sat"
        verdict = vnnkit.verify(DATA / "acc_safe_region" / query.name, network, safe_region=True)
        assert (verdict.answer, codes(verdict.warnings)) == ("sat", ["type-clash"])


@needs_data
def test_the_second_generation_drafts_are_decided_once_mended(tmp_path):
    [result] = vnnkit.run(DATA / "v2" / "nonlinear_acc", tmp_path / "a").results
    assert (result.outcome.answer, "empty-region" in codes(result.outcome.findings)) == ("unsat", True)
    assert set(vnnkit.run(DATA / "v2" / "isomorphic_acasxu", tmp_path / "b", safe_region=True).counts) <= {
        "sat",
        "unsat",
    }
    folder = DATA / "v2" / "monotonic_acasxu"
    text = (folder / "vnnlib" / "instance_0.vnnlib").read_text().replace("(Y_f[1] < Y_g[1])", "(< Y_f[1] Y_g[1])")
    assert vnnkit.verify(vnnkit.parse_query(text), {"f": next((folder / "onnx").iterdir())}, timeout=60).answer == "sat"


def test_a_stopped_search_frees_its_memory_without_the_collector():
    network, calls = mlp(random_layers((40, 60, 60, 60, 1), 0)), itertools.count()
    query = vnnkit.parse_query(text_v1(40, 1, "(>= Y_0 3)"))
    gc.collect()
    gc.disable()
    try:
        assert vnnkit.verify(query, network, attack=False, stop=lambda: next(calls) > 300).answer == "timed-out"
        for thread in threading.enumerate():
            if thread.name.endswith("(work)"):
                thread.join(20)
        assert not any(type(each) is Core for each in gc.get_objects())
    finally:
        gc.enable()
