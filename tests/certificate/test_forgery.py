"""No certificate is accepted for a query that has a solution, however it was altered or came about."""

import os
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vnnkit
from certified import certify, errors, neighbours, query_of
from support import codes, mlp, model, random_layers, text_v1
from vnnkit.certificate.format import CUT, HINT, NODE, Certificate, End, Hint, MalformedError
from vnnkit.instance import open_instance
from vnnkit.verifier import solve
from vnnkit.verifier.lowering import network as lowering
from vnnkit.verifier.proofs import writing
from vnnkit.verifier.search.kernels import driver
from vnnkit.witness.certificate_file import decode, encode
from vnnkit.witness.certificates import first_fault, read_certificate

FAMILIES = {
    "inputs": ([3, 14, 14, 1], 1, "Relu", 1.0, 0.01),
    "neurons": ([20, 12, 12, 1], 1, "Relu", 0.3, 0.02),
    "tanh": ([2, 6, 6, 1], 2, "Tanh", 1.0, 0.01),
    "stars": ([2, 5, 5, 1], 3, "Relu", 1.0, 0.001),
}
ROUNDS = int(os.environ.get("VNNKIT_MUTATIONS", "40"))


@pytest.fixture(scope="module")
def proved(tmp_path_factory):
    """A certificate, and a neighbouring instance with a witness that onnxruntime has replayed."""

    @cache
    def make(family):
        network, holds, fails = neighbours(*FAMILIES[family])
        assert vnnkit.verify(fails, network).answer == "sat"
        path = certify(holds, network, tmp_path_factory.mktemp(family))
        return read_certificate(path), open_instance(fails, network), open_instance(holds, network)

    return make


def fault_of(instance, certificate):
    return first_fault(instance, certificate, "forged", 1, lambda _: None, bool)


def mutated(certificate, random):
    nodes, hints = certificate.nodes.copy(), certificate.hints.copy()
    some = random.random(len(hints)) < random.choice([0.02, 0.3, 1])
    inner = random.random(len(nodes)) < random.choice([0.05, 1])
    match random.integers(8):
        case 0:
            hints["value"][some] *= random.choice([0, 1e-30, 0.5, 1.001, 2, 1e9, 1e30])
        case 1:
            hints["value"][some & (hints["kind"] > Hint.SHARE)] *= -1
        case 2:
            hints["index"][some] = random.permutation(hints["index"][some])
        case 3:
            hints["kind"][some & (hints["value"] >= 0)] = random.integers(len(Hint))
        case 4:
            nodes["value"][inner] = random.choice([-1e300, -1, 0, 0.3, 1e300], inner.sum())
        case 5:
            nodes["subject"][inner] = random.permutation(nodes["subject"][inner])
        case 6:
            nodes["refresh"][inner], nodes["sign"][inner] = random.integers(3), -nodes["sign"][inner]
        case 7:
            nodes["end"][inner] = random.integers(End.EXACT)
    return replace(certificate, nodes=nodes, hints=hints)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_change_makes_a_neighbour_s_certificate_fit(proved, family):
    (certificate, violated, _), random = proved(family), np.random.default_rng(0)
    assert "reaches the bound" in fault_of(violated, certificate)[0].message
    for _ in range(ROUNDS):
        assert fault_of(violated, mutated(certificate, random)) is not None


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_branch_is_noticed(proved, family):
    certificate, _, holds = proved(family)
    nodes, last = certificate.nodes[:-1].copy(), np.flatnonzero(certificate.nodes["branches"])[-1]
    cuts = certificate.cuts[: certificate.first_cut[-2]]
    hints = certificate.hints[: certificate.first_hint[len(cuts)]]
    with pytest.raises(MalformedError, match="do not form one tree"):
        replace(certificate, nodes=nodes, cuts=cuts, hints=hints)
    nodes["branches"][last] -= 1
    fault, _ = fault_of(holds, replace(certificate, nodes=nodes, cuts=cuts, hints=hints))
    assert f"node {last} does not have one branch for each" in fault.message


def tree(*nodes, layers=(), exact=()):
    """Each node is its fields, and its cuts under "with"."""
    table, cuts = np.zeros(len(nodes), NODE), [cut for node in nodes for cut in node.get("with", ())]
    for record, node in zip(table, nodes, strict=True):
        for field, value in node.items():
            record["cuts" if field == "with" else field] = len(value) if field == "with" else value
    hints = np.array([hint for cut in cuts for hint in cut], HINT)
    return Certificate(list(layers), table, np.array([(len(cut),) for cut in cuts], CUT), hints, list(exact))


RELU = model("Y = Relu(X)", (1, 1))


def relu_instance(*assertions, box=(-1, 1)):
    return open_instance(query_of(text_v1(1, 1, *assertions, box=box)), RELU)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 1e308])
def test_nan_and_negative_multipliers_are_malformed(value, tmp_path):
    """With the weight -1, the atom `Y <= 2` would refute itself."""
    certificate = tree({"refresh": 2, "with": [[(Hint.WEIGHT, 2, 1.0)]]})
    certificate.hints["value"] = value
    (tmp_path / "forged").write_bytes(encode(certificate))
    validation = vnnkit.validate(tmp_path / "forged", query_of(text_v1(1, 1, "(<= Y_0 2)")), RELU)
    assert (validation.verdict, codes(validation.findings)[-1]) == ("malformed", "malformed-certificate")
    with pytest.raises(MalformedError, match="negative"):
        tree({"end": End.EXACT}, exact=[({2: -1}, {})])


EITHER = "(or (>= Y_0 2) (and (>= Y_0 0.5) (or (>= Y_0 3) (>= Y_0 0.6))))"
REFUTES = [[(Hint.WEIGHT, 2, 1.0)]]
LEMMA = {"goal": 1, "sign": -1}


@pytest.mark.parametrize(
    ("assertion", "forgery"),
    [
        (EITHER, tree({"refresh": 2, "with": REFUTES})),
        (EITHER, tree({"refresh": 2, "end": End.EXACT}, exact=[({2: 1}, {})])),
        (EITHER, tree({"refresh": 2, "end": End.DISJUNCTION, "subject": 1, "branches": 1}, {"with": REFUTES})),
        (EITHER, tree({"refresh": 2, "end": End.DISJUNCTION, "subject": 1, "branches": 2}, *[{"with": REFUTES}] * 2)),
        (EITHER, tree({"refresh": 2, "end": End.DISJUNCTION, "subject": 2})),
        ("(>= Y_0 1)", tree({"refresh": 2, "end": End.SPLIT})),
        ("(>= Y_0 1)", tree({"refresh": 2, "end": End.EXACT}, exact=[({2: 1}, {})])),
        ("(> Y_0 0.5)", tree({"refresh": 2, "end": End.EXACT}, exact=[({2: 0}, {})])),
        ("(>= Y_0 1)", tree({"refresh": 2, "with": [[(Hint.WEIGHT, 2, 1e50), (Hint.SHARE, 0, 1e50)]] * 20})),
        ("(>= Y_0 1)", tree({"refresh": 2, "with": [[(Hint.WEIGHT, 2, 5e-324)]]})),
        ("(>= Y_0 1)", tree({"with": REFUTES})),
        ("(>= Y_0 1)", tree({"refresh": 2, "lemmas": 1, "with": REFUTES}, LEMMA, layers=[("N", "Y", 0)])),
        (
            "(>= Y_0 1)",
            tree({"refresh": 2, "lemmas": 1, "with": REFUTES}, LEMMA | {"end": End.SPLIT}, layers=[("N", "Y", 0)]),
        ),
    ],
)
def test_forgeries_by_design(assertion, forgery):
    assert fault_of(relu_instance(assertion), forgery) is not None


def test_the_checker_counts_its_own_rounding():
    """In float64, `2^60 + x - 2^60` is 0, and a sum of weights can lose its smallest part in the same way."""
    big = 2.0**60
    shifted = mlp(
        [(np.ones((1, 1)), np.array([big])), (np.ones((1, 1)), np.array([0.5])), (np.ones((1, 1)), np.array([-big]))],
        "Identity",
        np.float64,
    )
    cancelled = mlp(
        [(np.array([[big], [1], [-big]]), np.zeros(3)), (np.ones((1, 3)), np.zeros(1))], "Identity", np.float64
    )
    for network, assertion in ((shifted, "(>= Y_0 1.25)"), (cancelled, "(>= Y_0 0.5)")):
        instance = open_instance(query_of(text_v1(1, 1, assertion)), network)
        assert fault_of(instance, tree({"refresh": 2, "with": REFUTES})) is not None


def test_a_bound_that_is_no_float_is_rounded_outward():
    """The float nearest to 0.3 lies below it."""
    instance = relu_instance("(>= Y_0 0.29999999999999999999)", box=(0, 0.3))
    assert fault_of(instance, tree({"refresh": 2, "end": End.EXACT}, exact=[({2: 2}, {1: -2})], layers=[("N", "Y", 0)]))


@given(st.data())
def test_the_reader_survives_any_bytes(data):
    """Damage is done below the compression too, where its checksum cannot hide it."""
    original = encode(
        tree(
            {"refresh": 2, "end": End.SPLIT, "branches": 2},
            {"with": REFUTES},
            {"end": End.EXACT},
            layers=[("N", "Y", 0)],
            exact=[({2: 1}, {1: 1})],
        )
    )
    inside = data.draw(st.booleans())
    content = zlib.decompress(original[10:]) if inside else original
    scraps = st.binary(max_size=3) | st.sampled_from(
        [b"-1", b"1e999", b"9" * 30, b"null", b"[" * 5000, b'""', b"{}", b"\xff" * 8]
    )
    for _ in range(data.draw(st.integers(1, 3))):
        start, scrap = data.draw(st.integers(0, len(content))), data.draw(scraps)
        content = content[:start] + scrap + content[start + data.draw(st.sampled_from([0, 1, len(scrap)])) :]
    try:
        certificate = decode(original[:10] + zlib.compress(content) if inside else content)
    except MalformedError:
        return
    assert fault_of(VIOLATED, certificate) is not None


VIOLATED = relu_instance("(>= Y_0 1)")


def test_the_reader_s_limits(monkeypatch):
    chain = [{"end": End.SPLIT, "branches": 2}, *[{}, {"end": End.SPLIT, "branches": 2}] * 10_000, {}, {}]
    with pytest.raises(MalformedError, match="levels"):
        tree(*chain)
    with pytest.raises(MalformedError, match="cuts at one node"):
        tree({"with": [[]] * 1001})
    with pytest.raises(MalformedError, match="digits"):
        decode(encode(tree({}, exact=[({0: 16**60_000}, {})])))
    with pytest.raises(MalformedError, match="version 1"):
        decode(b"vnncert 2\n")
    limit = vnnkit.spec.limit
    monkeypatch.setattr(vnnkit.spec, "limit", lambda name: 1000 if name == "file-bytes" else limit(name))
    with pytest.raises(MalformedError, match="once unpacked"):
        decode(b"vnncert 1\n" + zlib.compress(bytes(10**7)))


def assert_wrong_and_caught(query, network, tmp_path, monkeypatch):
    """`verify` answers wrongly and writes nothing. Made to write what it has, it is caught by `validate`."""
    path = tmp_path / "proof.vnncert"
    verdict = vnnkit.verify(query, network, attack=False, proof=path)
    assert (verdict.answer, verdict.certificate) == ("unsat", None)
    monkeypatch.setattr(writing._Writer, "_completed", lambda _, outline, is_literal: outline.draft.finished()[0])
    assert vnnkit.verify(query, network, attack=False, proof=path).certificate == path
    validation = vnnkit.validate(path, query, network)
    assert validation.verdict == "invalid"
    assert "reaches the bound -" in errors(validation)[0]


def test_a_fault_in_lowering_is_caught(tmp_path, monkeypatch):
    """Gemm's alpha is ignored, and the comparison with onnxruntime misses it."""
    layers = random_layers([3, 14, 14, 1], 1)
    misread, holds, _ = neighbours(*FAMILIES["inputs"])
    network = mlp(layers)
    network.graph.node[-1].attribute.append(onnx.helper.make_attribute("alpha", 3.0))
    assert vnnkit.verify(holds, network).answer == "sat"
    believed = certify(holds, misread, tmp_path)
    gemm = lowering.OPERATORS["Gemm"]

    def without_alpha(call):
        call.attributes["alpha"] = 1.0
        return gemm(call)

    monkeypatch.setitem(lowering.OPERATORS, "Gemm", without_alpha)
    monkeypatch.setattr(solve, "compare_with_runtime", lambda *_: None)
    verdict = vnnkit.verify(holds, network, proof=tmp_path / "other")
    assert (verdict.answer, verdict.certificate) == ("unsat", None)
    assert "seems to have a solution" in verdict.uncertified
    assert vnnkit.validate(believed, holds, network).verdict == "invalid"


def test_a_fault_in_the_compiled_bounds_is_caught(tmp_path, monkeypatch):
    """Each row's slack narrows its bounds, where it should widen them."""
    network, _, fails = neighbours(*FAMILIES["inputs"])

    def narrowed(core, regions, root_part=driver.root_part):
        return root_part(replace(core, slack=core.slack - 0.01), regions)

    monkeypatch.setattr(driver, "root_part", narrowed)
    assert_wrong_and_caught(fails, network, tmp_path, monkeypatch)


@pytest.mark.skipif("VNNKIT_RECOMPILE" not in os.environ, reason="compiles the kernels again: set VNNKIT_RECOMPILE")
def test_a_fault_in_the_kernels_source_is_caught(tmp_path):
    """A ReLU's upper line loses its intercept."""
    shutil.copytree(Path(vnnkit.__file__).parent, tmp_path / "vnnkit", ignore=shutil.ignore_patterns("__pycache__"))
    source = tmp_path / "vnnkit" / "verifier" / "search" / "kernels" / "bounds.py"
    assert "intercept = -lower * upper_slope" in source.read_text()
    source.write_text(source.read_text().replace("intercept = -lower * upper_slope", "intercept = 0 * upper_slope"))
    program = """if True:
        import pathlib, pytest, test_forgery as tests
        network, _, fails = tests.neighbours(*tests.FAMILIES["inputs"])
        tests.assert_wrong_and_caught(fails, network, pathlib.Path.cwd(), pytest.MonkeyPatch())"""
    paths = os.pathsep.join(map(str, [tmp_path, Path(__file__).parent, Path(__file__).parent.parent]))
    environment = os.environ | {"PYTHONPATH": paths, "VNNKIT_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
