import shlex
import sys

import numpy as np
import pytest

import vnnkit
from support import as_json, script
from vnnkit import spec
from vnnkit.conformance.suite.cases import QUERY, cases
from vnnkit.instance import open_instance
from vnnkit.query.analysis.region import plain_hull
from vnnkit.verifier.lowering.network import OPERATORS
from vnnkit.witness.judge import accept

CASES = cases()
SETUPS = {
    "missing-extra": lambda patch: patch.setitem(sys.modules, "matplotlib", None),
    "internal": lambda patch: patch.setitem(OPERATORS, "Relu", lambda call: 1 / 0),
    "lowering-mismatch": lambda patch: patch.setitem(OPERATORS, "Sub", OPERATORS["Add"]),
}


def each(field):
    return pytest.mark.parametrize("case", [case for case in CASES if getattr(case, field)], ids=lambda case: case.name)


def test_every_rule_and_every_operator_has_a_case():
    assert {case.rule for case in CASES} >= spec.rules().keys()
    assert all(
        any(f"= {name}" in text for case in CASES for text in case.models.values()) for name in spec.table_operators()
    )


@each("rule")
def test_the_rule_is_reported_at_its_position(case, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SETUPS.get(case.rule, lambda _: None)(monkeypatch)
    networks = [f"--network={name}={path}" for name, path in case.write(tmp_path).items()]
    findings = as_json(cli(*(shlex.split(case.command) or ["check", QUERY, *networks]), "--json"))["findings"]
    places = [(finding["line"], finding["column"]) for finding in findings if finding["code"] == case.rule]
    assert places[:1] == [(case.line, case.column)], findings


@each("certificate")
def test_a_certificate_is_judged_as_stated_and_only_an_unsat_has_a_valid_one(case, tmp_path):
    instance = tmp_path / QUERY, tmp_path / case.write(tmp_path)["N"]
    assert vnnkit.validate(tmp_path / "proof.vnncert", *instance).verdict == case.certificate
    assert vnnkit.verify(*instance).answer == ("unsat" if case.certificate == "valid" else "sat")


@each("verdict")
def test_the_verdict_stands_without_our_verifier_and_ours_agrees(case, tmp_path):
    models = {name: tmp_path / path for name, path in case.write(tmp_path).items()}
    if case.verdict == "error":
        with pytest.raises(vnnkit.VnnkitError):
            vnnkit.verify(tmp_path / QUERY, models)
        return
    instance = open_instance(tmp_path / QUERY, models)
    if case.verdict == "sat":
        assert accept(instance, {name: np.array(values) for name, values in case.witness.items()})
    elif (hull := plain_hull(instance.query)) is not None:
        lower, upper = np.clip(hull, -1e3, 1e3)
        shares = np.random.default_rng(0).uniform(-0.5, 1.5, (200, len(lower))).clip(0, 1)
        assert not any(accept(instance, instance.split(lower + share * (upper - lower))) for share in shares)
    for attack in (True, False):
        assert vnnkit.verify(tmp_path / QUERY, models, attack=attack, timeout=30).answer == case.verdict


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        ('exec vnnkit "$@"', ["passed", "passed"]),
        ("echo unsat", ["passed", "failed"]),
        ("echo sat; echo '((X_0 0.5))'", ["failed", "failed"]),
        ("echo unknown", ["undecided", "undecided"]),
        ("echo unsat; exit 1", ["refused", "failed"]),
        ("exit 3", ["refused", "refused"]),
        ("echo oops", ["failed", "failed"]),
    ],
)
def test_a_solver_is_held_to_its_witnesses_and_exit_codes(tmp_path, body, statuses):
    done = vnnkit.suite(script(tmp_path / "solver", body), version="1.0", only="at-the-edge")
    assert [trial.status for trial in done.trials] == statuses


def test_the_suite_is_exported_as_files(tmp_path, cli):
    assert cli("suite", "--export", tmp_path / "out").returncode == 0
    assert len((tmp_path / "out" / "expected.csv").read_text().splitlines()) == len(CASES) + 1
    assert vnnkit.check(tmp_path / "out" / "operators" / "lrn-sat-v1" / "N.onnx").ok
