import subprocess
import sys

import numpy as np
import pytest

import vnnkit
from support import BENCHMARKS, model, needs_data, text_v1
from vnnkit.query.analysis.equivalence import same_meaning
from vnnkit.query.evaluate import Evaluation

OFFICIAL = "import sys, vnnlib\nfor path in sys.argv[1:]: vnnlib.parse_query_file(path)\nprint(len(sys.argv) - 1)"


@needs_data
def test_the_official_parser_accepts_every_translation_and_the_way_back_means_the_same(tmp_path):
    paths = sorted(BENCHMARKS.glob("*/vnnlib/*"))
    for number, path in enumerate(paths):
        query = vnnkit.read_query(path)
        vnnkit.convert(query, target := tmp_path / f"{number}.vnnlib", to="2.0")
        back = vnnkit.parse_query(vnnkit.convert(target, to="1.0").text)
        assert same_meaning(query, back), path
    ended = subprocess.run(
        [sys.executable, "-c", OFFICIAL, *tmp_path.iterdir()], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert ended.stdout.split()[-1:] == [str(len(paths))], ended.stderr


@pytest.mark.parametrize("inputs", [1, 40])
def test_a_subnormal_bound_stays_exact_and_the_official_parser_reads_it(tmp_path, inputs):
    query = vnnkit.parse_query(text_v1(inputs, 1, "(<= Y_0 X_0)", box=("-5e-324", "1e-310")))
    vnnkit.convert(query, target := tmp_path / "q.vnnlib", to="2.0")
    subprocess.run([sys.executable, "-c", OFFICIAL, target], cwd=tmp_path, check=True)
    assert same_meaning(query, vnnkit.parse_query(vnnkit.convert(target, to="1.0").text))


def test_matrix_names_are_row_major():
    query = vnnkit.parse_query(text_v1(6, 6, "(>= X_4 0.5)", "(>= Y_2 0)"))
    text = vnnkit.convert(query, notation="matrix", networks=model("Y = Relu(X)", (2, 3))).text
    assert "(assert (>= X_1-1 0.5))" in text
    assert "(assert (>= Y_0-2 0.0))" in text
    assert "(assert (>= X_4 0.5))" in vnnkit.convert(vnnkit.parse_query(text)).text


def test_the_safe_region_is_negated_and_the_inputs_are_kept():
    safe = vnnkit.parse_query(text_v1(1, 1, "(<= (* -1.0 Y_0) 3.0)", "(<= Y_0 1.0)"))
    unsafe = vnnkit.parse_query(vnnkit.convert(safe, safe_region=True).text)
    holds = [
        Evaluation(unsafe, {"X": np.array([x]), "Y": np.array([y])}).holds()
        for x, y in [(0, -4), (0, -3), (0, 1), (0, 2), (2, 2)]
    ]
    assert holds == [True, False, False, True, False]


def test_other_meanings_are_told_apart():
    first, same, other = (
        vnnkit.parse_query(text_v1(1, 1, each)) for each in ("(>= Y_0 1)", "(or (> Y_0 1) (= Y_0 1))", "(> Y_0 1)")
    )
    assert (same_meaning(first, same), same_meaning(first, other)) == (True, False)


def test_the_builder_states_the_unsafe_region():
    space = vnnkit.Property(2, 3)
    query = space.query(assume=space.x.between(0, [1, 2]) & (space.x[0] + space.x[1] <= 2.5), ensure=space.y.on_top(1))
    cases = [([1, 1], [0, 1, 0], False), ([1, 1], [0, 1, 1], True), ([1, 2], [0, 1, 2], False)]
    for read in (query, vnnkit.parse_query(vnnkit.format_query(query))):
        assert [Evaluation(read, {"X": np.array(x, float), "Y": np.array(y, float)}).holds() for x, y, _ in cases] == [
            c[2] for c in cases
        ]


def test_a_ball_is_clipped_and_then_normalised_by_channel(tmp_path, cli):
    np.save(tmp_path / "x.npy", np.array([[[0.0, 0.5]], [[1.0, 0.25]]]))
    options = ["--epsilon", 0.125, "--clip", 0, 1, "--mean", "0.5,0.25", "--std", "0.5,2", "--label", 1, "--outputs", 2]
    assert cli("property", "--sample", tmp_path / "x.npy", *options).returncode == 2
    np.save(tmp_path / "x.npy", np.array([[[0.0, 0.5, 0.5]], [[1.0, 0.25, 0.25]]]))
    [only] = vnnkit.parse_query(cli("property", "--sample", tmp_path / "x.npy", *options).stdout).linear_form()
    assert only.lower.tolist() == [-1, -0.25, -0.25, 0.3125, -0.0625, -0.0625]
    assert only.upper.tolist() == [-0.75, 0.25, 0.25, 0.375, 0.0625, 0.0625]
    assert only.output_matrix.tolist() == [[-1, 1]]


@pytest.mark.parametrize(
    "text", ["0.5,1.5\n", "a,b\r\n\r\n0.5, 1.5\r\n", "\ufeffMy sample\nx;y\n0,5;1,5\n", "0.5\t1.5", "0.5\n1.5\n"]
)
def test_a_sample_reads_as_people_save_it(tmp_path, cli, text):
    (tmp_path / "x.csv").write_bytes(text.encode())
    ended = cli("property", "--sample", tmp_path / "x.csv", "--epsilon", 0.5, "--output-upper", "-1e-3")
    assert vnnkit.parse_query(ended.stdout).linear_form()[0].upper.tolist() == [1, 2]
