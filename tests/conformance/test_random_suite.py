"""The generator of random instances, against a toy solver with planted bugs, and against our verifier.

Set VNNKIT_RANDOM=200 for all the bugs, and that many instances for our verifier.
"""

import os
import re
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import vnnkit
from support import as_json, predict, script
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.suite import fuzzing, planting
from vnnkit.conformance.suite.designs import Abilities, InstanceDesign, LayerDesign, draw_design
from vnnkit.conformance.suite.fuzzing import random_trials
from vnnkit.conformance.suite.planting import plant, plant_either
from vnnkit.instance import open_instance
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.analysis.theories import THEORIES, logic
from vnnkit.witness.judge import accept

FULL = int(os.environ.get("VNNKIT_RANDOM", "0"))
OURS = Abilities.asked(vnnkit.supports().get)
SMALL = Abilities(["Gemm", "Relu", "LeakyRelu"], ["1.0", "2.0"])


def forgets_wide_layers(model, text):
    hidden = {node.input[1] for node in model.graph.node[1:] if node.op_type == "Gemm"}
    for tensor in (each for each in model.graph.initializer if each.name in hidden):
        weights = numpy_helper.to_array(tensor).copy()
        weights[:, 32:] = 0
        tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return text


def ignores_the_slope(model, text):
    for node in model.graph.node:
        if node.op_type == "LeakyRelu":
            del node.attribute[:]
    return text


def stops_after_three_activations(model, text):
    for node in [node for node in model.graph.node if node.op_type == "Relu"][3:]:
        node.op_type = "Identity"
    return text


def drops_the_last_alternative(model, text):
    return re.sub(r"(    (.*)\n)    .*\n\)\)", r"\1\1))", text)


def reads_strict_as_weak(model, text):
    return re.sub(r"\(([<>]) ", r"(\1= ", text)


def flushes_small_weights(model, text):
    for tensor in model.graph.initializer:
        weights = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(np.where(np.abs(weights) < 1e-3, 0, weights), tensor.name))
    return text


def forgets_equal_inputs(model, text):
    """The second network gets a box of its own."""
    bounds = re.findall(r"\(assert \([<>]= [XU]\[.*\n", text) if "(==" in text else []
    loose = "".join(re.sub(r"([XU])\[", r"\1M[", line) for line in bounds)
    return re.sub(r"\(assert \(== .*\n", "", text) + loose if bounds else text


# Each bug, and what its shrunken case must still have.
BUGS = {
    forgets_wide_layers: lambda model, text: any(32 < size <= 40 for w in model.graph.initializer for size in w.dims),
    ignores_the_slope: lambda model, text: any(node.op_type == "LeakyRelu" for node in model.graph.node),
    stops_after_three_activations: lambda model, text: sum(node.op_type == "Relu" for node in model.graph.node) >= 4,
    drops_the_last_alternative: lambda model, text: "(or" in text,
    reads_strict_as_weak: lambda model, text: re.search(r"\([<>] ", text),
    forgets_equal_inputs: lambda model, text: "(==" in text,
    flushes_small_weights: lambda model, text: any(
        np.abs(numpy_helper.to_array(tensor)).min() < 1e-3 for tensor in model.graph.initializer
    ),
}


class ToySolver(Tool):
    """Our verifier on what the bug makes of the files, in this process, which saves starting one for each instance."""

    def __init__(self, bug):
        super().__init__("true")
        self.bug, self.runs = bug, 0

    def ask(self, folder, query, models, seconds):
        self.runs += 1
        models = {name: onnx.load(folder / path) for name, path in models.items()}
        [text] = {self.bug(model, (folder / query).read_text()) for model in models.values()}
        verdict = vnnkit.verify(vnnkit.parse_query(text), models, timeout=seconds, jobs=1)
        witness = str(verdict.witness).encode() if verdict.answer == "sat" else None
        return Outcome(verdict.answer.replace("timed-out", "timeout"), witness=witness)


@pytest.mark.parametrize("bug", BUGS if FULL else [forgets_wide_layers, drops_the_last_alternative])
def test_a_planted_bug_is_caught_and_shrunk_to_a_benchmark_that_fits_on_a_screen(tmp_path, bug):
    solver = ToySolver(bug)
    trials = random_trials(solver, OURS if FULL else SMALL, 200, 0, 10, tmp_path)
    failures = (trial for trial in trials if trial.status == "failed")
    failures = list(islice(failures, 3 if FULL else 1))
    assert failures
    pages = [(tmp_path / trial.case / "failure.txt").read_text() for trial in failures]
    heights = [sum(len(line) // 120 + 1 for line in page.splitlines()) for page in pages]
    print(f"{bug.__name__}: {[trial.case for trial in failures]}, {solver.runs} runs, lines {heights}")
    assert np.median(heights) <= 40
    assert_is_a_benchmark_with_the_bug(failures[int(np.argmin(heights))], bug, tmp_path)


@pytest.mark.parametrize(
    ("bug", "features"),
    [
        (reads_strict_as_weak, {"terms": "tie"}),
        (forgets_equal_inputs, {"terms": "linear", "partner": "equal", "shares_inputs": True}),
        (forgets_equal_inputs, {"terms": "linear", "partner": "unrelated", "shares_inputs": True, "seed": 3}),
    ],
)
def test_a_bug_in_reading_version_2_is_caught_by_the_instance_that_is_made_for_it(tmp_path, monkeypatch, bug, features):
    design = InstanceDesign(verdict="unsat", version="2.0", layers=(LayerDesign("dense", 3, "Relu"),), inputs=2)
    monkeypatch.setattr(fuzzing, "draw_design", lambda *_: replace(design, **features))
    [trial] = random_trials(ToySolver(bug), OURS, 1, 0, 10, tmp_path)
    assert (trial.answer, trial.expected) == ("sat", "unsat")
    assert_is_a_benchmark_with_the_bug(trial, bug, tmp_path)


def assert_is_a_benchmark_with_the_bug(smallest, bug, tmp_path):
    folder = tmp_path / smallest.case
    query, network = folder / "vnnlib/query.vnnlib", folder / "onnx/network.onnx"
    assert BUGS[bug](onnx.load(network), query.read_text())
    assert vnnkit.check(folder).ok
    assert (folder / "expected.csv").read_text().split(",")[-1].strip() == smallest.expected
    [evidence] = folder.glob("*_query.*")
    networks = {name: path for name, path in (("N", network), ("M", network.with_stem("partner"))) if path.exists()}
    assert vnnkit.validate(evidence, query, networks).verdict == "valid"
    assert vnnkit.run(folder, tmp_path / "results", jobs=1).counts == {smallest.expected: 1}


@pytest.mark.parametrize("attack", [True, False])
def test_our_verifier_is_never_wrong_on_random_instances(attack, monkeypatch):
    if not FULL:
        monkeypatch.setattr(planting, "_PROOF_SECONDS", 1.0)
    answers = Counter()
    for number in range(FULL or 8):
        planted = plant_either(draw_design(1 + attack, number, OURS))
        query = vnnkit.parse_query(planted.query)
        assert vnnkit.check(query, networks=planted.models, profile="vnncomp").ok
        verdict = vnnkit.verify(query, planted.models, attack=attack, timeout=10)
        assert verdict.answer in (planted.design.verdict, "unknown", "timed-out"), planted.design
        answers[verdict.answer] += 1
    # Without the attack, a hidden witness need not be found.
    assert answers["sat"] + answers["unsat"] >= (0.95 if attack else 0.7) * answers.total()


def test_a_needle_is_a_solution_that_sampling_misses():
    planted = plant(InstanceDesign(seed=3, layers=(LayerDesign("needle", 3),), inputs=3, digits=7))
    instance = open_instance(vnnkit.parse_query(planted.query), planted.models)
    points = np.random.default_rng(0).uniform(*plain_hull(instance.query), (1000, 3))
    assert not any(accept(instance, {"X": point}) for point in points)
    witness = [float(value) for value in re.findall(r"X_\d+ (\S+)\)", planted.evidence.decode())]
    relation, limit = re.search(r"\(assert \((\S+) Y_0 (\S+)\)\)", planted.query).groups()
    assert (predict(planted.models["N"], witness).item() >= float(limit)) == (relation == ">=")


def test_instances_follow_the_seed_and_what_the_tool_supports():
    lines = {
        "onnx-operators": ["MatMul", "Add float32", "Tanh", "Relu int32"],
        "vnnlib-versions": ["2.0", "2.0"],
        "onnx-element-types": ["float32"],
        "onnx-opset-versions": ["15", "20"],
        "arithmetic-complexity-theories": ["BND"],
    }
    abilities = Abilities.asked(lambda capability: lines.get(capability, []))
    for number in range(6):
        design = replace(draw_design(5, number, abilities), verdict="sat")
        planted = plant(design)
        assert {node.op_type for node in planted.models["N"].graph.node} <= {"MatMul", "Add", "Tanh"}
        assert planted.models["N"].opset_import[0].version == 15
        assert logic(vnnkit.parse_query(planted.query)) == "NH-SNET-SIO-SNC-BND-FLOAT32"
        assert planted == plant(design)
    assert draw_design(5, 0, abilities) == draw_design(5, 0, abilities) != draw_design(6, 0, abilities)


@pytest.mark.parametrize(
    "claimed",
    [
        ("NH", "SNET", "SIO", "SNC", "LIN"),
        ("NH", "MINET", "SIO", "SNC", "OUTC"),
        ("H", "MENET", "SIO", "MNC", "LIN"),
        ("H", "MNET", "MIO", "MNC", "LIN"),
    ],
)
def test_queries_use_each_theory_that_the_tool_claims_and_no_other(claimed):
    lines = {f"{family}-theories": [name] for family, name in zip(THEORIES, claimed, strict=True)}
    lines |= {"onnx-operators": ["Gemm", "Relu", "Concat"], "vnnlib-versions": ["2.0"]}
    abilities = Abilities.asked(lambda capability: lines.get(capability, []))
    queries = (plant_either(replace(draw_design(0, number, abilities), verdict="sat")).query for number in range(60))
    logics = [logic(vnnkit.parse_query(text)).split("-") for text in queries]
    for place, ladder in enumerate(THEORIES.values()):
        assert max((names[place] for names in logics), key=ladder.index) == claimed[place]


def test_the_command_saves_each_failure(tmp_path, cli):
    liar = script(tmp_path / "liar", '[ "$1" = verify ] && echo unsat')
    ended = cli("suite", "--tool", liar, "--random", 4, "--operators", "Gemm", "Relu", "-o", tmp_path / "out", "--json")
    failed = [case for case in as_json(ended)["cases"] if case["status"] == "failed"]
    assert ended.returncode == 1
    assert sorted(case["folder"] for case in failed) == sorted(map(str, (tmp_path / "out").iterdir()))
    assert vnnkit.run(tmp_path / "out", tmp_path / "results", tool=liar).counts == {"unsat": len(failed)}
    assert {row.status for row in vnnkit.audit(tmp_path / "results", tmp_path / "out", jobs=1).rows} == {"refuted"}
    assert cli("suite", "--tool", liar, "--random", 4, "-o", tmp_path / "out").returncode == 2


def test_refusals_are_summed_up_by_cause_or_else_shrunk(tmp_path, cli):
    crash = 'grep -q "(or" "$2" && echo "no or in line $(wc -l < "$2")" >&2 && exit 3'
    tool = script(tmp_path / "tool", f'[ "$1" = verify ] || exit 2\n{crash}\necho unknown; exit 1')
    words = ["suite", "--tool", tool, "--operators", "Gemm", "Relu", "-o", tmp_path / "out"]
    ended = cli(*words, "--random", 8)
    *groups, total = ended.stdout.splitlines()
    assert (ended.returncode, total) == (0, "0 passed, 0 undecided, 8 refused, 0 failed")
    assert sorted(re.sub(r"\d+", "N", line) for line in groups) == [
        "N refused, such as random-N-N: the tool answered unknown, but exited with N",
        "N refused, such as random-N-N: the tool exited with N: no or in line N",
    ]
    trials = vnnkit.suite(tool, random=3, operators=["Gemm", "Relu"], strict=True, output=tmp_path / "out").trials
    assert {trial.fault for trial in trials} == {"refusal"}
    for trial in trials:
        page = (tmp_path / "out" / trial.case / "failure.txt").read_text()
        assert ("(or" in page) == ("no or" in trial.reason)
        assert len(page.splitlines()) < 25
    assert any("no or" in trial.reason for trial in trials)
