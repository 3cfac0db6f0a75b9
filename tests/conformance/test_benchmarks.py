import io
import shutil
import tarfile

import numpy as np
import onnx
import pytest

import vnnkit
from support import BENCHMARKS, DATA, codes, mlp, model, needs_data, random_layers, text_v1, write_benchmark
from vnnkit.conformance.benchmarks.benchmark import open_benchmark


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def tarred(folder):
    (folder / "onnx" / "net.onnx").unlink()
    with tarfile.open(folder / "onnx" / "net.onnx.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("net.onnx"), io.BytesIO())


def misfiled(folder):
    for version in ("1.0", "2.0"):
        write_benchmark(folder / version)


def linked_outside(folder):
    (folder / "onnx" / "net.onnx").rename(folder.parent / "net.onnx")
    (folder / "onnx" / "net.onnx").symlink_to(folder.parent / "net.onnx")


FAULTS = {
    "add up to": lambda folder: edit(folder / "instances.csv", ",20", ",11000"),
    "tar archive": tarred,
    "doubled": lambda folder: edit(folder / "vnnlib" / "p0.vnnlib", "(>= Y_0 0.5)", "((>= Y_0 0.5))"),
    "safe region": lambda folder: edit(folder / "vnnlib" / "p0.vnnlib", "(>= Y_0 0.5)", "(and (>= Y_0 -3) (<= Y_0 1))"),
    "every instance is violated": lambda folder: edit(folder / "vnnlib" / "p1.vnnlib", "2.0", "0.0"),
    "1.0 property in the folder 2.0": misfiled,
    "did you mean `onnx/net.onnx`": lambda folder: edit(folder / "instances.csv", "onnx/", "networks/"),
    "leaves the benchmark's folder": linked_outside,
}


@pytest.mark.parametrize("named", FAULTS)
def test_each_fault_that_reviewers_have_found_is_named(tmp_path, cli, named):
    FAULTS[named](write_benchmark(tmp_path / "b"))
    assert named in cli("check", tmp_path / "b", "--probe").stdout


def test_a_folder_of_many_is_checked_and_repeats_are_grouped(tmp_path):
    write_benchmark(tmp_path / "good")
    for path in (write_benchmark(tmp_path / "bad") / "vnnlib").iterdir():
        edit(path, "(>= Y", "(> Y")
    report = vnnkit.check(tmp_path)
    assert (codes(report.findings), len(report.subjects)) == (["scorer-form"], 2)
    assert "also in p1.vnnlib" in report.findings[0].message


@pytest.mark.parametrize("missing", ["vnnlib/p3.vnnlib", "onnx/other.onnx"])
def test_a_benchmark_that_lacks_a_file_is_left_out_at_once_and_progress_reaches_its_end(tmp_path, missing):
    write_benchmark(tmp_path / "field" / "whole", [0.5] * 4)
    broken = write_benchmark(tmp_path / "field" / "broken", [0.5] * 4)
    shutil.copyfile(broken / "onnx/net.onnx", broken / "onnx/other.onnx")
    edit(broken / "instances.csv", "net.onnx,vnnlib/p3", "other.onnx,vnnlib/p3")
    (broken / missing).unlink()
    steps = []
    published = vnnkit.convert_benchmark(
        tmp_path / "field", tmp_path / "out", progress=lambda *step: steps.append(step)
    )
    assert [(each.code, each.file) for each in published.findings] == [("unreadable", str(broken / missing))]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["whole"]
    assert vnnkit.check(tmp_path / "out").findings == []
    # No step is spent on the broken one.
    assert (steps == sorted(steps), list(dict.fromkeys(steps))) == (True, [(done, 8) for done in range(4, 9)])


@pytest.mark.parametrize(
    "saved",
    [
        lambda t: t.replace("\n", "\r\n\r\n"),
        lambda t: "\ufeff" + t,
        lambda t: "My benchmark\nnetwork,property,timeout\n" + t,
        lambda t: t.replace(",", " , "),
        lambda t: t.replace(",", ";").replace("20", "20,0") + ";;\n",
        lambda t: t.replace(",", "\t"),
        lambda t: t.replace("/", "\\"),
    ],
)
def test_instances_read_as_people_save_them(tmp_path, saved):
    clean = open_benchmark(write_benchmark(tmp_path)).rows
    (tmp_path / "instances.csv").write_bytes(saved((tmp_path / "instances.csv").read_text()).encode())
    assert [(row.paths, row.timeout) for row in open_benchmark(tmp_path).rows] == [
        (row.paths, row.timeout) for row in clean
    ]


@pytest.fixture
def submission(tmp_path, cli):
    onnx.save(mlp(random_layers((4, 12, 12, 3), 1)), tmp_path / "my net.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(-2, 2, (12, 4)))
    options = ["--network", tmp_path / "my net.onnx", "--samples", tmp_path / "x.npy", "--epsilon", 0.4, "--count", 4]
    assert cli("new", "benchmark", tmp_path / "b", *options).returncode == 0
    return tmp_path / "b"


def test_a_scaffolded_benchmark_checks_runs_through_a_scaffolded_tool_and_audits_clean(submission, tmp_path):
    assert vnnkit.check(submission, generate=True).findings == []
    vnnkit.new_tool(tmp_path / "it's a tool")
    done = vnnkit.run(submission, tmp_path / "out", tool=tmp_path / "it's a tool")
    assert set(done.counts) == {"sat", "unsat"}
    assert {row.status for row in vnnkit.audit(tmp_path / "out", submission).rows} == {"confirmed"}


@pytest.mark.parametrize(
    ("seed", "named"), [("default_rng(7)", "other seeds give the same"), ("default_rng()", "one seed gives different")]
)
def test_a_generator_runs_only_on_request_and_must_follow_its_seed(submission, seed, named):
    edit(submission / "generate_properties.py", "default_rng(seed)", seed)
    before = (submission / "vnnlib" / "property_0.vnnlib").read_text()
    assert vnnkit.check(submission).ok
    assert named in vnnkit.check(submission, generate=True).findings[0].message
    assert (submission / "vnnlib" / "property_0.vnnlib").read_text() == before


def test_the_published_form_is_compliant_and_keeps_the_verdicts(tmp_path):
    onnx.save(model("N = Neg(X) Y = Abs(N)", (1, 1)), write_benchmark(tmp_path / "b") / "onnx" / "net.onnx")
    assert vnnkit.convert(tmp_path / "b", tmp_path / "out").versions == ("1.0", "2.0")
    assert vnnkit.check(tmp_path / "out", profile="table").findings == []
    for version in ("1.0", "2.0"):
        assert [r.outcome.answer for r in vnnkit.run(tmp_path / "out" / version, tmp_path / version).results] == [
            "sat",
            "unsat",
        ]
    with pytest.raises(vnnkit.VnnkitError, match="exists already"):
        vnnkit.convert(tmp_path / "b", tmp_path / "out")
    shutil.copy(tmp_path / "out/2.0/vnnlib/p0.vnnlib.gz", tmp_path / "out/2.0/vnnlib/p1.vnnlib.gz")
    assert codes(vnnkit.check(tmp_path / "out").findings) == ["versions-differ"]


@pytest.mark.parametrize(
    "form", ["(> Y_0 0.5)", "(>= Y_0 (- 1))", "(>= Y_0 0.5 )", "(<= X_0 Y_0)", "(or (>= Y_0 1) (<= Y_0 0))"]
)
def test_forms_that_the_scorer_cannot_read(form):
    assert codes(vnnkit.check(vnnkit.parse_query(text_v1(1, 1, form)), profile="vnncomp").findings) == ["scorer-form"]


@needs_data
def test_published_benchmarks():
    assert vnnkit.check(BENCHMARKS / "acasxu").findings == []
    found = {
        name: set(codes(vnnkit.check(DATA / "v2" / name).findings))
        for name in ("isomorphic_acasxu", "monotonic_acasxu", "nonlinear_acc")
    }
    assert list(found.values()) == [
        {"safe-region"},
        {"bad-path", "infix", "shape-ones"},
        {"version-form", "empty-region"},
    ]
