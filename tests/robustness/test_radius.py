"""For a linear network, the true radius is the margin divided by the dual norm of the weights."""

import math

import numpy as np
import onnx
import pytest

import vnnkit
from support import mlp, predict
from vnnkit.tables import read_sheet

DUAL = {math.inf: 1, 1: math.inf, 2: 2}
WEIGHTS = np.array([[1.0, -2, 0.5], [0.25, 1, -1]], np.float32)
NETWORK = mlp([(WEIGHTS, np.zeros(2, np.float32))])
SAMPLE = np.array([1.0, -0.5, 0.25])


def true_radius(norm, std=1.0):
    direction = (WEIGHTS[0] - WEIGHTS[1]) / std
    return direction @ SAMPLE / np.linalg.norm(direction, DUAL[norm])


@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize("std", [1.0, np.array([0.5, 2, 1])])
def test_the_two_radii_enclose_the_true_one(norm, std):
    found = vnnkit.largest_radius(NETWORK, SAMPLE, norm=norm, std=std, timeout=600)
    assert found.proved < true_radius(norm, std) <= found.violated <= 1.011 * found.proved
    assert np.linalg.norm(found.counterexample.inputs.ravel() - SAMPLE, norm) <= found.violated
    [[own, other]] = predict(NETWORK, found.counterexample.inputs / std)
    assert other >= own


def test_regression_keeps_to_the_true_value():
    network = mlp([(WEIGHTS[:1], np.zeros(1, np.float32))])
    at_sample = WEIGHTS[0] @ SAMPLE
    found = vnnkit.largest_radius(network, SAMPLE, label=at_sample + 0.25, deviation=1, timeout=600)
    assert found.proved <= 0.75 / 3.5 <= found.violated <= 1.011 * found.proved
    assert vnnkit.largest_radius(network, SAMPLE, label=at_sample + 1.1, deviation=1).misclassified


def test_a_sample_that_nothing_can_break_is_proved_on_the_whole_range():
    found = vnnkit.largest_radius(NETWORK, SAMPLE, within=(-100, 100), clip=(-1, 1), timeout=600)
    assert (found.proved, found.violated) == (2, None)


@pytest.mark.parametrize("norm", ["inf", "1", "2"])
@pytest.mark.parametrize(("share", "answer"), [(0.95, "unsat"), (1.05, "sat")])
def test_property_and_benchmark_state_the_same_ball(tmp_path, cli, norm, share, answer):
    onnx.save(NETWORK, tmp_path / "m.onnx")
    row = ",".join(map(str, SAMPLE))
    (tmp_path / "s.csv").write_text(f"label,a,b,c\n1,{row}\n0,{row}\n0,{row}\n")
    words = ["--network", tmp_path / "m.onnx", "--samples", tmp_path / "s.csv", "--norm", norm, "--std", 0.5, 2, 1]
    words += ["--epsilon", share * true_radius(float(norm), np.array([0.5, 2, 1]))]
    assert cli("property", *words, "--row", 1, "-o", tmp_path / "p.vnnlib").returncode == 0
    assert cli("new", "benchmark", tmp_path / "b", *words).returncode == 0
    [_, *rows] = (cells for _, cells in read_sheet(tmp_path / "b" / "samples.csv").rows())
    assert sorted(sample for _, sample in rows) == ["1", "2"]
    for path in (tmp_path / "p.vnnlib", tmp_path / "b" / rows[0][0]):
        assert vnnkit.verify(path, NETWORK).answer == answer
