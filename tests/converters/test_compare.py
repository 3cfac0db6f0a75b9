"""`compare` on samples, and its proofs on regions. The expected bounds follow from how each copy is made."""

import numpy as np
import onnx
import pytest

import vnnkit
from support import DATA, as_json, mlp, needs_data, predict, random_layers, text_v1

# The copy's first output is larger by relu(x0) / 10, and nothing else differs.
ORIGINAL = mlp([(np.eye(2), np.zeros(2)), (np.eye(2), np.zeros(2))])
COPY = mlp([(np.eye(2), np.zeros(2)), (np.diag([1.1, 1]), np.zeros(2))])
SAMPLES = np.array([[0.5, 2.0], [3.0, 1.0], [1.0, 1.05]])


@pytest.fixture
def files(tmp_path):
    onnx.save(ORIGINAL, tmp_path / "a.onnx")
    onnx.save(COPY, tmp_path / "b.onnx")
    (tmp_path / "s.csv").write_text("label,p,q\n" + "".join(f"1,{p},{q}\n" for p, q in SAMPLES))
    return ["compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "--samples", tmp_path / "s.csv"]


@pytest.mark.parametrize(
    ("words", "differing"),
    [
        (["--tolerance", 0.31], []),
        (["--tolerance", 0.07], [1, 2]),
        (["--classes"], [2]),
        (["--classes", "--row", 1], []),
        (["--classes", "--tolerance", 0.2], [1, 2]),
        (["--tolerance", 0.07, "--std", 2], [1]),
    ],
)
def test_samples(cli, files, words, differing):
    ended = cli(*files, *words, "--json")
    assert (as_json(ended)["differing"], ended.returncode) == (differing, int(bool(differing)))


def test_a_difference_is_reported_at_one_place_with_the_size_of_its_inputs(cli, files):
    assert "the class is 1 against 0 at sample 2, whose inputs reach 1.05" in cli(*files, "--classes").stdout
    # Both are zero on the property's region, and differ most on the largest inputs.
    query = vnnkit.parse_query(text_v1(2, 2, box=(-2, -1)), "mine.vnnlib")
    found = vnnkit.compare_models(ORIGINAL, COPY, properties=[query])
    reach = float(found.summary().partition("reach ")[2].partition(",")[0])
    assert (found.ok, "mine" in found.summary()) == (False, False)
    assert found.error <= 0.101 * reach


@pytest.mark.parametrize(
    ("options", "largest"),
    [
        ({"region": (-1, 2)}, 0.2),
        ({"region": ([-1, 0], [0.5, 9])}, 0.05),
        ({"region": vnnkit.Ball(0.5), "samples": SAMPLES}, 0.35),
        ({"region": vnnkit.Ball(0.5, clip=(0, 3.2)), "samples": SAMPLES}, 0.32),
        ({"region": vnnkit.Ball(0.5, norm=2), "samples": SAMPLES, "row": 0}, 0.1),
        ({"properties": [vnnkit.parse_query(text_v1(2, 2, "(<= X_0 (- X_1 0.5))", "(>= Y_0 100)"))]}, 0.05),
        (
            {
                "properties": [
                    vnnkit.parse_query(
                        text_v1(2, 2, "(or (and (<= X_0 0.3) (>= Y_0 9)) (and (<= X_0 0.6) (<= Y_1 -9)))")
                    )
                ]
            },
            0.06,
        ),
    ],
)
def test_a_bound_is_proved_just_above_the_largest_difference_and_refuted_just_below(options, largest):
    assert vnnkit.compare_models(ORIGINAL, COPY, tolerance=1.02 * largest, **options).verdict == "proved"
    refuted = vnnkit.compare_models(ORIGINAL, COPY, tolerance=0.98 * largest, **options)
    [x] = (region.inputs for region in refuted.regions if region.result == "violated")
    assert not refuted.ok
    assert np.abs(predict(ORIGINAL, x) - predict(COPY, x)).max() > 0.98 * largest


def test_classes_are_proved_away_from_the_boundary():
    assert vnnkit.compare_models(ORIGINAL, COPY, classes=True, region=([0, 2.3], [2, 3])).verdict == "proved"
    [region] = vnnkit.compare_models(ORIGINAL, COPY, classes=True, region=([0, 2.1], [2, 3])).regions
    assert predict(ORIGINAL, region.inputs).argmax() != predict(COPY, region.inputs).argmax()


def test_what_is_not_decided_is_not_ok(cli, files):
    ended = cli(*files, "--tolerance", 1, "--epsilon", 0.1, "--timeout", 0)
    assert (ended.stdout.partition(":")[0], ended.returncode) == ("undecided", 2)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"region": (0, 1)}, "what to prove"),
        ({"region": vnnkit.Ball(1), "tolerance": 1}, "samples"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"samples": SAMPLES, "row": 3}, "rows run"),
        ({"samples": np.zeros((2, 5))}, "sample 0"),
        ({"tolerance": 1, "properties": [vnnkit.parse_query(text_v1(2, 2, box=(1, 0)))]}, "no input lies"),
    ],
)
def test_bad_questions_are_refused(options, named):
    with pytest.raises(vnnkit.VnnkitError, match=named):
        vnnkit.compare_models(ORIGINAL, COPY, **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_monotonicity_from_the_builder(sign):
    (first, bias), (last, offset) = random_layers((2, 4, 1), 0)
    network = mlp([(np.abs(first), bias), (sign * np.abs(last), offset)])
    pair = vnnkit.PairProperty((1, 2), (1, 1), same_model=True)
    f, g = pair.f, pair.g
    ordered = f.x.between(-1, 1) & g.x.between(-1, 1) & (f.x[0, 0] <= g.x[0, 0]) & (f.x[0, 1] == g.x[0, 1])
    query = vnnkit.parse_query(vnnkit.format_query(pair.query(assume=ordered, ensure=f.y <= g.y + 0.001)))
    assert vnnkit.verify(query, network).answer == ("unsat" if sign > 0 else "sat")


@needs_data
def test_the_digits_and_their_copies():
    original, half, pruned = (DATA / "faults" / "digits" / f"cnn{each}.onnx" for each in ("", "-half", "-pruned"))
    samples = original.with_name("samples.npy")
    assert vnnkit.compare_models(original, half, samples=samples).ok
    assert vnnkit.compare_models(original, half, samples=samples, classes=True, tolerance=0.015).ok
    ball = vnnkit.Ball(0.01, (0, 1))
    assert vnnkit.compare_models(original, pruned, samples=samples, row=0, region=ball, tolerance=2).verdict == "proved"
