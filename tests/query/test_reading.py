import gzip
import json
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import vnnkit
from support import DATA, codes, needs_data, text_v1
from vnnkit.query.analysis.theories import logic
from vnnkit.query.evaluate import Evaluation

MEANINGS = json.loads((DATA / "spellings" / "meaning.json").read_text()) if DATA.exists() else {}
GRID = (-1.5, -1, -0.5, 0, 0.25, 0.5, 1)


@needs_data
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", MEANINGS)
def test_every_spelling_means_what_was_intended(name, version):
    if not (path := DATA / "spellings" / f"{name}.v{version}.vnnlib").exists():
        pytest.skip("this spelling has no twin in that version")
    if MEANINGS[name] is None:
        with pytest.raises(vnnkit.VnnkitError) as refusal:
            vnnkit.read_query(path)
        assert refusal.value.findings[0].line is not None
        return
    query, meaning = vnnkit.read_query(path), compile(MEANINGS[name], name, "eval")
    first, second = (tensor.name for tensor in query.numbered_tensors)
    points = np.array(list(product(GRID, repeat=4)))[:: 23 if "deep" in name else 5]
    for x0, x1, y0, y1 in points:
        values = {first: np.array([x0, x1]), second: np.array([y0, y1])}
        assert Evaluation(query, values).holds() == eval(meaning, {"x0": x0, "x1": x1, "y0": y0, "y1": y1})


@needs_data
def test_the_standards_own_examples_read():
    logics = {path.stem: logic(vnnkit.read_query(path)) for path in (DATA / "v2" / "standard").glob("*.vnnlib")}
    assert len(logics) == 11
    assert logics["intermediate_nodes"].startswith("H-")
    assert "-SNET-" not in logics["multiple_networks"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda t: t.replace("\n", "\r\n").encode(),
        lambda t: t.replace("\n", "\r").encode(),
        lambda t: t.encode("utf-8-sig"),
        lambda t: gzip.compress(t.encode()),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, saved):
    text = "; a comment\n" + text_v1(40, 1, "(>= Y_0 0.1)")
    (tmp_path / "q.vnnlib").write_bytes(saved(text))
    assert vnnkit.format_query(vnnkit.read_query(tmp_path / "q.vnnlib")) == vnnkit.format_query(
        vnnkit.parse_query(text)
    )


def test_all_faults_come_in_one_run():
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.parse_query(text_v1(1, 1, "(Y_0 <= 1)", "(<= Y_7 1)", "(<= Y_0)"))
    assert [(f.code, f.line) for f in refusal.value.findings] == [("infix", 5), ("undeclared", 6), ("arity", 7)]
    assert refusal.value.findings[0].hint == "write (<= Y_0 1)"


def test_numbers_are_exact():
    [*_, comparison] = vnnkit.parse_query(text_v1(1, 1, "(<= Y_0 0.1000000000000000000001)")).assertions
    assert comparison.right.value == Fraction(10**21 + 1, 10**22)


@pytest.mark.parametrize(
    "text",
    [
        text_v1(1, 1, "(not " * 20_000 + "true" + ")" * 20_000),
        "(declare-const X_99999999999 Real)",
        "(declare-const X_0 Real)(define-fun f0 ((x Real)) Real (+ x x))"
        + "".join(f"(define-fun f{i + 1} ((x Real)) Real (f{i} (f{i} x)))" for i in range(60)),
    ],
    ids=["nesting", "elements", "expansion"],
)
def test_limits_are_refused(text):
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.parse_query(text)
    assert "limit" in codes(refusal.value.findings)


def test_forty_two_way_choices_check_but_have_no_linear_form():
    query = vnnkit.parse_query(text_v1(1, 40, *(f"(or (<= Y_{i} -0.5) (>= Y_{i} 0.5))" for i in range(40))))
    assert vnnkit.check(query).ok
    assert Evaluation(query, {"X": np.zeros(1), "Y": np.ones(40)}).holds()
    with pytest.raises(vnnkit.VnnkitError, match="alternatives"):
        query.linear_form()


def test_the_simple_form_is_what_competition_tools_expect(tmp_path):
    (path := tmp_path / "q.vnnlib").write_text(text_v1(2, 2, "(or (and (<= Y_0 Y_1)) (and (>= Y_0 3) (<= Y_1 2)))"))
    [(box, alternatives)] = vnnkit.read_vnnlib_simple(path, 2, 2)
    assert box == [[-1, 1], [-1, 1]]
    assert [(m.tolist(), r.tolist()) for m, r in alternatives] == [([[1, -1]], [0]), ([[-1, 0], [0, 1]], [-3, 2])]
    for beyond in ("(< Y_0 1)", "(<= X_0 X_1)", "(<= (* Y_0 Y_1) 1)"):
        path.write_text(text_v1(2, 2, beyond))
        with pytest.raises(vnnkit.VnnkitError) as refusal:
            vnnkit.read_vnnlib_simple(path, 2, 2)
        assert codes(refusal.value.findings) == ["unsupported"]
