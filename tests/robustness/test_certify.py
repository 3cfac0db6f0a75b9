"""`certify`, against the exact radii of a linear network, and against `verify` on a ReLU one."""

import base64
import csv
import io
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import vnnkit
from support import DATA, as_json, mlp, model, needs_data, predict, random_layers
from vnnkit.conformance.running.child import Child
from vnnkit.robustness import search, spreading
from vnnkit.verifier.lowering import variables

RANDOM = np.random.default_rng(0)
[(WEIGHTS, BIAS)] = random_layers((25, 3), 0)
LINEAR = mlp([(WEIGHTS, BIAS)])
SAMPLES = RANDOM.random((8, 25))
SCORES = SAMPLES @ WEIGHTS.T + BIAS
LABELS = SCORES.argmax(axis=1)
LABELS[2] = (LABELS[2] + 1) % 3
RADII = [0.01, 0.06, 0.3]


def true_radius(row):
    label = LABELS[row]
    others = [other for other in range(3) if other != label]
    return min((SCORES[row, label] - SCORES[row, k]) / np.abs(WEIGHTS[label] - WEIGHTS[k]).sum() for k in others)


def truth(row, epsilon):
    if true_radius(row) < 0:
        return "misclassified"
    return "proved" if epsilon < true_radius(row) else "violated"


TRUTH = [(row, epsilon, truth(row, epsilon)) for row in range(len(SAMPLES)) for epsilon in RADII]


def certify(output=None, **options):
    settings = {"labels": LABELS, "epsilon": RADII, "timeout": 600, "jobs": 1} | options
    return vnnkit.certify(LINEAR, SAMPLES, output, **settings)


@pytest.fixture
def calls(monkeypatch):
    """The queries that reach `verify` in this process."""
    seen = []
    monkeypatch.setattr(search, "verify", lambda query, *a, **k: seen.append(query) or vnnkit.verify(query, *a, **k))
    return seen


def test_the_command_reads_a_label_column_and_its_evidence_checks(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(LINEAR, "<b>net.onnx")
    header = ",".join(["label", *(f"<i>p{at}" for at in range(25))])
    np.savetxt("s.csv", np.column_stack([LABELS, SAMPLES]), delimiter=",", header=header, comments="")
    words = [
        "--samples",
        "s.csv",
        "--epsilon",
        *RADII,
        "--proofs",
        "--timeout",
        600,
        "--jobs",
        1,
        "-o",
        "out",
        "--json",
    ]
    ended = cli("certify", "--network", "<b>net.onnx", *words)
    assert {result for *_, result in TRUTH} == {"proved", "violated", "misclassified"}
    assert [(row["sample"], row["epsilon"], row["result"]) for row in as_json(ended)["rows"]] == TRUTH
    rows = list(csv.DictReader(io.StringIO(Path("out/results.csv").read_text())))
    assert [row["result"] for row in rows] == [result for *_, result in TRUTH]
    for row in rows:
        if row["result"] != "misclassified":
            query = re.sub(r"\.(vnncert|counterexample\.gz)$", ".vnnlib.gz", row["evidence"])
            checked = vnnkit.validate(f"out/{row['evidence']}", f"out/{query}", "out/network.onnx", jobs=1)
            assert (checked.verdict, checked.evidence == "certificate") == ("valid", row["result"] == "proved")
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd="out", check=True)
    page = Path("out/report.html").read_text()
    assert subprocess.check_output(["sha256sum", "s.csv"], text=True).split()[0] in page
    assert "&lt;b&gt;net.onnx" in page
    assert "&lt;i&gt;p" in page
    assert not re.search(r"<b>net|<i>p|<script|https?:", page)


def test_one_proof_settles_all_smaller_radii_and_the_network_is_lowered_once(calls, monkeypatch):
    lowered, lower = [], variables.lower_network
    monkeypatch.setattr(variables, "lower_network", lambda *given: lowered.append(given) or lower(*given))
    assert certify(epsilon=[1e-5, 1e-4, 1e-3]).counts(1e-5)["proved"] == len(calls) == 7
    assert len(lowered) == 1


@pytest.mark.parametrize("body", ["Y = Gemm<transB=1>(X, W, B)", "A = Max(X, C) Y = Gemm<transB=1>(A, W, B)"])
def test_the_results_are_those_of_verify(body):
    """The lowering of Max depends on the box, so that it must not be reused."""
    network = model(body, (1, 25), {"W": WEIGHTS, "B": BIAS, "C": np.full(25, 0.5)})
    samples = np.vstack([np.full(25, 0.9), SAMPLES[:4]])
    done = vnnkit.certify(network, samples, epsilon=[0.02, 0.1, 0.3], clip=(0, 1), timeout=600, jobs=1)
    for row in done.rows:
        query = vnnkit.make_property(vnnkit.Ball(row.epsilon, (0, 1)), samples[row.sample], network=network)
        assert vnnkit.verify(query, network).answer == {"proved": "unsat", "violated": "sat"}[row.result]


def test_radii_enclose_the_true_ones_and_the_page_shows_each_counterexample(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    images = SAMPLES[:4].reshape(4, 5, 5)
    done = vnnkit.certify(LINEAR, images, tmp_path, labels=LABELS[:4], radius=True, timeout=600, jobs=1)
    right = [result for result in done.samples if not result.misclassified]
    for result in right:
        assert result.proved < true_radius(result.sample) <= result.violated < 1.011 * result.proved
        assert predict(LINEAR, result.counterexample.inputs).argmax() != result.label
    assert [row.result for row in done.rows if row.sample in (1, 2)] == ["proved", "violated", "misclassified"]
    pictures = re.findall(r'base64,([^"]*)" alt="Sample"', done.page.read_text())
    assert len(pictures) == len(right) == 3
    shown = images[min(right, key=lambda result: result.violated).sample]
    assert np.corrcoef(image.imread(io.BytesIO(base64.b64decode(pictures[0]))).ravel(), shown.ravel())[0, 1] > 0.999


def test_regression_counts_samples_that_are_off_their_labels(tmp_path):
    targets = SCORES + np.where(np.arange(8) == 5, 0.6, 0.1)[:, None]
    radius = 0.4 / np.abs(WEIGHTS).sum(axis=1).max()
    done = certify(tmp_path, labels=targets, deviation=0.5, epsilon=[0.99 * radius, 1.01 * radius])
    assert [list(done.counts(epsilon).values()) for epsilon in done.epsilons] == [[7, 0, 1, 0], [0, 7, 1, 0]]
    assert done.page.read_text().count("below its limit") == 8


def test_a_broken_off_run_resumes_and_later_runs_add_to_it(tmp_path, calls):
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        certify(tmp_path, progress=interrupt)
    with (tmp_path / "progress.jsonl").open("a") as journal:
        journal.write('{"sample": 7, "proved": 9')
    resumed = certify(tmp_path)
    assert (resumed.resumed, resumed.rows) == (4, TRUTH)
    calls.clear()
    assert certify(tmp_path, epsilon=[0.3, 5.0]).resumed > 0
    assert len(calls) == resumed.counts(0.3)["proved"]
    next(tmp_path.glob("evidence/*.counterexample.gz")).unlink()
    assert certify(tmp_path).resumed == 6


def test_what_ran_out_of_time_is_undecided_until_it_gets_more(tmp_path, calls, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(search, "verify", lambda *_, **__: vnnkit.TimedOut("time ran out"))
        done = certify(tmp_path, timeout=300)
    assert (done.ok, done.counts(0.01)["undecided"], done.certified_accuracy(0.01)) == (True, 7, 0)
    assert done.page.read_text().count("time ran out") == 21
    assert certify(tmp_path, timeout=300).resumed == 7
    assert not calls
    assert certify(tmp_path, timeout=600).rows == TRUTH


@pytest.mark.parametrize("change", [{"labels": LABELS[::-1]}, {"norm": 2}, {"clip": (0, 1)}, {"std": 2}])
def test_results_of_another_question_are_not_resumed(tmp_path, change):
    certify(tmp_path, epsilon=5)
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        certify(tmp_path, epsilon=1e-4, **change)
    assert certify(tmp_path, epsilon=1e-4, overwrite=True, **change).resumed == 0
    assert not list(tmp_path.glob("evidence/*"))


def test_a_folder_with_files_of_the_same_names_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        certify(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_process_that_dies_costs_one_sample_until_the_next_run(tmp_path, monkeypatch):
    connect, killed = Child.connect, []

    def connect_and_kill_once(child):
        connection = connect(child)
        if not killed:
            killed.append(child.kill())
        return connection

    monkeypatch.setattr(spreading, "_STARTING_SECONDS", 0)
    monkeypatch.setattr(Child, "connect", connect_and_kill_once)
    done = certify(tmp_path, jobs=2)
    assert (done.ok, done.counts(0.01)["undecided"]) == (False, 1)
    assert certify(tmp_path).rows == TRUTH


def test_several_processes_give_the_same_rows(monkeypatch):
    monkeypatch.setattr(spreading, "_STARTING_SECONDS", 0)
    assert certify(jobs=2).rows == TRUTH


def test_a_cluster_gives_the_same_rows():
    distributed = pytest.importorskip("distributed")
    local = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", protocol="tcp://", scheduler_port=0, **local) as cluster:
        assert certify(scheduler=cluster.scheduler_address).rows == TRUTH


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        ("a,b,label\n0,0,1\n\n0,1,2\n", [], r"s.csv:4.*sample 1: the classes are 0 to 1"),
        ("a,b,label\n0,0,0.5\n", [], "label 0.5 is not one"),
        ("0,0\n0,7\n", ["--clip", 0, 1], r"s.csv:2.*outside the clipping range"),
        ("0,0,1\n0,1,1\n", [], "name it with --label-column"),
        ("0,0\n0,1\n", ["--labels", "three.csv"], "2 samples, but 3 labels"),
        ("a,b,class\n0,0,cat\n0,1,cat\n", [], "1 word, for 2 outputs"),
        ("0,0\n", ["--epsilon", -1], "not negative"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_anything_is_written(tmp_path, cli, monkeypatch, text, words, cause):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(random_layers((2, 2), 0)), "m.onnx")
    Path("s.csv").write_text(text)
    Path("three.csv").write_text("0\n1\n0\n")
    ended = cli("certify", "--network", "m.onnx", "--samples", "s.csv", "--epsilon", 0.1, *words, "-o", "out")
    assert ended.returncode == 2
    assert re.search(cause, ended.stderr)
    assert not Path("out").exists()


@needs_data
def test_the_digits():
    folder = DATA / "faults" / "digits"
    files = folder / "cnn.onnx", folder / "samples.npy"
    done = vnnkit.certify(*files, labels=folder / "labels.npy", epsilon=[0.01, 0.02], clip=(0, 1), timeout=600, jobs=1)
    assert [done.counts(epsilon)["proved"] for epsilon in done.epsilons] == [97, 95]
