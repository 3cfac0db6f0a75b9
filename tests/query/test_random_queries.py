"""Random queries against z3's own reading of the same text."""

from functools import cache

import numpy as np
import z3
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vnnkit
from support import codes, text_v1
from vnnkit.diagnostics import SourceText
from vnnkit.query.analysis.smt import Smt
from vnnkit.query.evaluate import Evaluation
from vnnkit.query.reading.read import inspect_source
from vnnkit.query.tree import And

NAMES = ["X_0", "X_1", "Y_0", "Y_1"]
variables = st.sampled_from(NAMES)
numbers = st.sampled_from(["0", "1", "0.5", "2.25", "(- 1.5)", "(/ 1 4)", "3.0"])


def call(heads, parts, least, most):
    return st.builds(
        lambda h, p: f"({h} {' '.join(p)})", st.sampled_from(heads), st.lists(parts, min_size=least, max_size=most)
    )


def widened(terms):
    return (
        call(["+", "-"], terms, 1, 3)
        | st.builds("(* {} {})".format, numbers, terms)
        | st.builds("(/ {} 4)".format, terms)
    )


terms = st.recursive(variables | numbers, widened, max_leaves=4)
atoms = call(["<", "<=", ">", ">=", "=", "distinct"], terms, 2, 3)
formulas = st.recursive(
    atoms, lambda f: call(["and", "or"], f, 1, 3) | call(["not"], f, 1, 1) | call(["=>", "xor"], f, 2, 2), max_leaves=5
)
texts = st.lists(formulas, min_size=1, max_size=2).map(lambda each: text_v1(2, 2, *each, box=()))
points = st.lists(st.sampled_from([-1.5, -0.25, 0.0, 0.5, 1.0, 3.0]), min_size=4, max_size=4)


def same_for_z3(text, query):
    smt = Smt()
    ours = smt.formula(And(query.assertions), cache(lambda index: smt.unknown(NAMES[index])))
    return smt.solve([ours != z3.And(*z3.parse_smt2_string(text, ctx=smt.context), smt.context)], 20)[0] is False


@given(texts)
def test_reading_printing_and_translating_keep_the_meaning(text):
    query = vnnkit.parse_query(text)
    second = vnnkit.convert_query(query, to="2.0").text
    back = vnnkit.convert_query(vnnkit.parse_query(second), to="1.0").text
    assert not vnnkit.parse_query(second).warnings
    for each in (text, vnnkit.format_query(query), second, back):
        assert same_for_z3(text, vnnkit.parse_query(each))


@given(texts, points)
def test_evaluation_and_the_linear_form_agree_with_z3(text, point):
    solver, query = z3.Solver(), vnnkit.parse_query(text)
    solver.add(z3.parse_smt2_string(text), *(z3.Real(name) == value for name, value in zip(NAMES, point, strict=True)))
    x, y, expected = np.array(point[:2]), np.array(point[2:]), solver.check() == z3.sat
    assert Evaluation(query, {"X": x, "Y": y}).holds() == expected

    def margin(each):
        sides = [(each.lower - x, each.lower_strict), (x - each.upper, each.upper_strict)]
        sides.append((each.input_matrix @ x + each.output_matrix @ y - each.rhs, each.strict))
        return all(np.where(strict, excess < -1e-12, excess <= 1e-12).all() for excess, strict in sides)

    assert any(map(margin, query.linear_form())) == expected


gaps = st.sampled_from(["", " ", "\n", "\r\n", "\t", " ; note (\n"])
literals = st.sampled_from(
    ["0", "-1", "0.25", "1e-5", "-2.5E+3", "(- 0.5)", "1.", ".5", "007", "3/4", "1e-400", "-0.0"]
)
plain = st.builds(
    lambda r, a, b, g, flip: f"({g}{r} {f'{b} {a}' if flip else f'{a} {b}'}{g})",
    st.sampled_from(["<=", ">=", "<", ">", "="]),
    variables,
    literals | variables,
    gaps,
    st.booleans(),
)
groups = plain | call(["and"], plain, 1, 3)
runs = st.tuples(st.lists(groups, min_size=1, max_size=5), st.booleans(), st.sampled_from([1, 2]))
damage = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), st.sampled_from([*'()[]|";,-_ \0é9e', "(and", "assert"])), max_size=2
)


@settings(max_examples=60)
@given(runs, damage)
@example(run=(["(<= X_0 X_0)"], True, 2), edits=[(0.0, 1, ")")])
def test_the_fast_lexer_changes_nothing_even_in_damaged_text(run, edits):
    parts, disjunctive, generation = run
    text = text_v1(2, 2, *([f"(or {' '.join(parts * 40)})"] if disjunctive else parts * 40))
    if generation == 2:
        head = "(vnnlib-version <2.0>)(declare-network N (declare-input X real [2]) (declare-output Y real [2]))"
        text = head + text[text.index("(assert") :].replace("_0", "[0]").replace("_1", "[ 1]").replace("(= ", "(== ")
    for share, length, inserted in edits:
        at = int(share * len(text))
        text = text[:at] + inserted + text[at + length :]
    fast, slow = (inspect_source(SourceText("q", text.encode()), each) for each in (True, False))
    assert set(codes(fast.findings)) == set(codes(slow.findings))
    assert (fast.query is None) == (slow.query is None)
    if fast.query is not None:
        smt = Smt()
        variable = cache(lambda index: smt.unknown(f"v{index}"))
        left, right = (smt.formula(And(each.query.assertions), variable) for each in (fast, slow))
        assert smt.solve([left != right], 20)[0] is False
