"""Editing and saving a property, without a browser."""

import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vnnkit
from support import DATA, mlp, needs_data, random_layers, text_v1
from vnnkit.diagnostics import Finding
from vnnkit.query.analysis.equivalence import same_meaning
from vnnkit.studio.document.claim import LOWER, UPPER
from vnnkit.studio.document.conditions import Element, parse_conditions
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document
from vnnkit.studio.document.fields import ASSUMED, ENSURED, bound_field, condition_field
from vnnkit.studio.messages import describe
from vnnkit.studio.saving import SaveKind, SaveRequest, contents_of

DESIGN = NetworkDesign.of(mlp(random_layers((2, 3, 2), 0)))
OPENED = """; The speed limit, é
(vnnlib-version <2.0>)
(declare-network car (declare-input state real [1,2]) (declare-output action real [1,2]))
(assert (>= state[0,0] 0.12345678901234567890123)) ; slow (or parked
(assert (<= state[0,0] 1.50))
(assert (and (>= state[0,1] -1.0) ; reversing
             (< state[0,1] 1.0)))
(assert (or (< action[0,0] -3.0) ; braking
            (> action[0,0] 1.0)))
"""


def with_text(text):
    return Document(DESIGN).with_property(text)


def bounded(document, name, side, text):
    return bound_field([Element(name[0], int(name[2:]))], side).write(document, text)


def saved(document, kind, folder, version="As written"):
    request = SaveRequest(kind, str(folder / "saved"), version)
    request.check(document)
    contents_of(document, request).write(paths := request.paths(document))
    return paths[0]


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("X_2 <= 1.5*-X_1", ["1.5*X_1 + X_2 <= 0"]),
        ("-3 <= Y_0 <= 1", ["Y_0 >= -3", "Y_0 <= 1"]),
        ("X_0*2 > 2/255", ["X_0 > 1/255"]),
        ("x0 ≥ 1.5 x_1 − 2", ["1.5*X_1 - X_0 <= 2"]),
        ("-(X[0,1] - X[2])/4 < 1e-3", ["0.25*X_2 - 0.25*X_1 < 0.001"]),
        ("X_0 = 1", ["X_0 >= 1", "X_0 <= 1"]),
    ],
)
def test_conditions_as_people_type_them(typed, read):
    assert list(map(str, parse_conditions(typed, 3, 1))) == read


@pytest.mark.parametrize(
    "text",
    ["X_0", "X_0 <= ", "X_0 X_1 <= 1", "X_0*X_1 <= 1", "1 <= 2", "Z_0 <= 1", "X_3 <= 1", "X_0 <= 0,5", "1/X_0 < 1",
     "X_0 < 1/0", "X_0 < 1 2", "X_0 < 1e999", "X_0 != 1", "(" * 5000],
)  # fmt: skip
def test_what_is_no_condition_is_refused(text):
    with pytest.raises(vnnkit.VnnkitError):
        parse_conditions(text, 3, 1)


_CONSTANTS = st.sampled_from(["1", "2", "7"])
_SUMS = st.recursive(
    st.sampled_from(["X_0", "X_1"]) | _CONSTANTS,
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-"), inner),
        st.builds("({}){}{}".format, inner, st.sampled_from(["*", "/", "*-", "/-"]), _CONSTANTS),
        st.builds("{}*-{}".format, _CONSTANTS, inner),
    ),
    max_leaves=6,
)


@given(_SUMS, st.sampled_from(["<", "<=", ">", ">="]), _SUMS, st.lists(st.integers(-3, 3), min_size=3, max_size=3))
def test_a_condition_means_what_python_makes_of_it(left, relation, right, point):
    def holds(text):
        exact = re.sub(r"(?<![_\d.])\d+(\.\d+)?(e-?\d+)?", lambda found: f"Fraction('{found[0]}')", text)
        return eval(exact, {"Fraction": Fraction} | {f"X_{at}": value for at, value in enumerate(point)})

    text = f"X_2 + {left} {relation} {right}"
    [row] = parse_conditions(text, 3, 1)
    assert holds(str(row)) == holds(text)


@pytest.mark.parametrize(
    ("name", "side", "text", "old", "new"),
    [
        ("X_0", UPPER, "2", "1.50", "2.0"),
        ("X_1", UPPER, "0.5", "(< state[0,1] 1.0)", "(< state[0,1] 0.5)"),
        ("Y_0", LOWER, "-2", "-3.0", "-2.0"),
        ("X_0", UPPER, "", "(assert (<= state[0,0] 1.50))\n", ""),
    ],
)
def test_an_edit_of_a_bound_changes_nothing_else(name, side, text, old, new):
    assert bounded(with_text(OPENED), name, side, text).text == OPENED.replace(old, new)


def test_any_edit_keeps_names_comments_and_numbers(tmp_path):
    document = bounded(with_text(OPENED.replace("\n", "\r\n")), "X_1", LOWER, "2/255")
    document = bounded(bounded(document, "X_1", UPPER, ""), "Y_1", UPPER, "4")
    document = condition_field(ASSUMED).write(document, "X_0/3 + X_1 <= 1")
    data = saved(document, SaveKind.PROPERTY, tmp_path).read_bytes()
    assert data.count(b"\n") == data.count(b"\r\n")
    for kept in ("; The speed limit, é", "; slow (or", "; reversing", "; braking", "0.12345678901234567890123", "1.50"):
        assert kept in data.decode()
    rows = "(<= 0.12345678901234567890123 X_0 1.5)", "(>= X_1 (/ 2 255))", "(<= (+ (/ X_0 3) X_1) 1)"
    expected = text_v1(2, 2, *rows, "(or (< Y_0 -3) (> Y_0 1) (> Y_1 4))", box=())
    assert same_meaning(vnnkit.parse_query(data.decode()), vnnkit.parse_query(expected))


@needs_data
def test_every_spelling_that_the_fields_show_is_edited_rightly():
    edited = 0
    for path in sorted((DATA / "spellings").rglob("*.vnnlib")):
        document = with_text(path.read_bytes().decode("utf-8-sig", "replace"))
        if document.fits and (claim := document.claim) is not None:
            wanted = claim.with_bounds([Element("X", 0)], UPPER, Fraction(7, 3))
            wanted = wanted.with_conditions(parse_conditions("Y_0 + Y_1 < 9", 2, 2), on_outputs=True)
            step = condition_field(ENSURED).write(bounded(document, "X_0", UPPER, "7/3"), "Y_0 + Y_1 < 9")
            assert same_meaning(with_text("").with_claim(claim).query, document.query), path
            assert same_meaning(with_text("").with_claim(wanted).query, step.query), path
            edited += 1
    assert edited > 40


@pytest.mark.parametrize(
    "safe", [["(<= Y_0 1)"], ["(>= Y_0 -3)", "(<= Y_0 1)"], ["(or (< Y_0 1) (< Y_1 2))"], ["(<= (* Y_0 Y_1) 1)"]]
)
def test_any_text_can_be_said_to_state_the_safe_region(safe):
    text = "; mine\n" + text_v1(2, 2, *safe)
    negated = with_text(text).with_outputs_negated()
    assert negated.text.startswith("; mine")
    assert same_meaning(negated.query, vnnkit.parse_query(text_v1(2, 2, f"(not (and {' '.join(safe)}))")))


@pytest.mark.parametrize("version", ["As written", "1.0", "2.0"])
def test_a_benchmark_passes_check_and_keeps_its_verdict(version, tmp_path):
    """The output is never negative, but is often 0."""
    design = DESIGN.added("Relu", "Y")[0]
    document = Document(design)
    for label, text in ((ASSUMED, "-9 <= X_0 < 2/255"), (ASSUMED, "-9 <= X_1 <= 9"), (ENSURED, "0 <= Y_0 <= 99")):
        document = condition_field(label).write(document, text)
    folder = saved(document, SaveKind.BENCHMARK, tmp_path, version)
    assert vnnkit.check(folder).findings == []
    files = folder / "vnnlib" / "property.vnnlib", folder / "onnx" / "network.onnx"
    assert vnnkit.verify(*files).answer == vnnkit.verify(document.query, design.model).answer == "unsat"


def test_a_benchmark_that_would_fail_check_is_not_written(tmp_path):
    document = with_text(text_v1(2, 2, "(<= (+ X_0 X_1) 1)", "(>= Y_0 1)"))
    with pytest.raises(vnnkit.VnnkitError, match=r"version 2\.0"):
        saved(document, SaveKind.BENCHMARK, tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert vnnkit.check(saved(document, SaveKind.BENCHMARK, tmp_path, "2.0")).ok


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no property"),
        (text_v1(2, 2), "nothing about the outputs"),
        (text_v1(2, 2, "(>= Y_0 1)", box=(1, 0)), "no input meets"),
        (text_v1(3, 2, "(>= Y_0 1)"), "does not fit"),
    ],
)
def test_a_property_that_asks_nothing_of_the_network_gets_no_verdict(text, words):
    with pytest.raises(vnnkit.VnnkitError, match=words):
        with_text(text).check_question()


def test_the_declarations_follow_a_network_that_is_being_built():
    document = bounded(Document(), "X_0", UPPER, "1")
    document = document.with_design(document.design.added("Gemm", "X")[0])
    assert (document.claim.outputs, document.fits) == (10, True)


def test_messages_name_no_option():
    finding = Finding("limit", "time ran out; pass --timeout", "/a/b.csv", 3, hint="`--method mixed` is faster")
    assert (
        describe(finding) == "b.csv, line 3: time ran out. The methods mixed and over-approx give larger sets sooner."
    )
