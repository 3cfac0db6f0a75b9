"""`ite`, `abs` and helper variables, against z3's own reading of the same text."""

import numpy as np
import pytest
import z3

import vnnkit
from support import codes, model
from vnnkit.instance import open_instance
from vnnkit.query.analysis.smt import Smt
from vnnkit.query.forms.balls import norm_bound
from vnnkit.query.tree import And

NAMES = ["X_0", "X_1", "Y_0"]
NETWORK = model("Y = MatMul(X, W)", (1, 2), {"W": np.array([[1.0], [2.0]])})


def text(assertions, helpers=()):
    return "".join(f"(declare-const {name} Real)" for name in (*helpers, *NAMES)) + assertions


def same_solutions(query, source, helpers=()):
    smt = Smt()
    ours = smt.formula(And(query.assertions), lambda index: smt.unknown(NAMES[index]))
    theirs = z3.And(*z3.parse_smt2_string(source, ctx=smt.context), smt.context)
    if helpers:
        theirs = z3.Exists([smt.unknown(name) for name in helpers], theirs)
        theirs = z3.Tactic("qe", ctx=smt.context)(theirs).as_expr()
    return smt.solve([ours != theirs], 60)[0] is False


def random_term(random, depth):
    if not depth or random.random() < 0.2:
        return random.choice([*NAMES, "1.0", "0.5", "0.0"])
    a, b, c, d = (random_term(random, depth - 1) for _ in range(4))
    relation = random.choice(["<", "<=", ">", ">="])
    shapes = [f"(+ {a} {b})", f"(- {a} {b})", f"(* 3.0 {a})", f"(abs {a})", f"(ite ({relation} {a} {b}) {c} {d})"]
    shapes += [f"(ite ({relation} {a} {b}) {a} {b})", f"(ite ({relation} {a} 0.0) (- {a}) {a})"]
    return random.choice(shapes)


@pytest.mark.parametrize("seed", range(40))
def test_conditional_numbers_mean_what_z3_reads_and_print_back(seed):
    random = np.random.default_rng(seed)
    source = text(f"(assert (<= {random_term(random, 2)} {random_term(random, 2)}))")
    query = vnnkit.parse_query(source)
    assert same_solutions(query, source)
    assert same_solutions(query, vnnkit.format_query(query))


HELPED = {
    "bounds": "(assert (and (<= X_0 s) (<= (- X_0) s) (>= t (- X_1 1)) (>= t (- 1 X_1)))) (assert (<= (+ s t) 2))",
    "equations": "(assert (= s (abs X_0))) (assert (= (+ s X_1) t)) (assert (or (< t 1) (> t Y_0)))",
    "two parts": "(assert (= X_0 (- s t))) (assert (>= s 0)) (assert (>= t 0)) (assert (<= (+ s t) 1))",
    "from above": "(assert (<= s X_0)) (assert (<= s X_1)) (assert (<= t Y_0)) (assert (> (+ s t) 1))",
}


@pytest.mark.parametrize("name", HELPED)
def test_removing_helpers_keeps_the_solutions(name):
    source = text(HELPED[name], "st")
    query = open_instance(vnnkit.parse_query(source), NETWORK).query
    assert [tensor.name for tensor in query.tensors] == ["X", "Y"]
    assert same_solutions(query, source, "st")


@pytest.mark.parametrize(
    "assertions", ["(assert (>= s 3))", "(assert (>= s X_0)) (assert (or (< s 1) (> s Y_0)))", "(assert (>= s Y_0))"]
)
def test_a_variable_without_a_value_is_refused(assertions):
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        open_instance(vnnkit.parse_query(text(assertions, "s")), NETWORK)
    assert "unknown-tensor" in codes(refusal.value.findings)


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ("(<= (+ (* (- X_0 1) (- X_0 1)) (* 4 X_1 X_1)) 9)", (2, [1, 0], [1, 4], 9)),
        ("(>= 8 (+ (* X_0 X_0) (* -2 X_0) (* 4 X_1 X_1)))", (2, [1, 0], [1, 4], 9)),
        ("(< (+ (abs (- X_0 1)) (ite (< X_1 0) (* -2 X_1) (* 2 X_1))) 3)", (1, [1, 0], [1, 2], 3)),
        ("(>= (+ (* X_0 X_0) (* X_1 X_1)) 1)", None),
        ("(<= (+ (* X_0 X_0) X_1) 1)", None),
        ("(<= (+ (abs X_0) (abs (- X_0 1))) 3)", None),
        ("(<= (* X_0 X_1) 1)", None),
    ],
)
def test_balls_are_recognised_however_they_are_spelt(comparison, expected):
    bound = norm_bound(*vnnkit.parse_query(text(f"(assert {comparison})")).assertions)
    assert (bound and (bound.power, bound.centres, bound.weights, bound.limit)) == expected


def test_an_absolute_value_is_not_written_as_a_later_version():
    with pytest.raises(vnnkit.VnnkitError, match="absolute value"):
        vnnkit.convert_query(vnnkit.parse_query(text("(assert (<= (abs X_0) 1))")), to="2.0")
