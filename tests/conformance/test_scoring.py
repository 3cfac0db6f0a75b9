"""`audit` on whole fields, and what the competition's scorer needs of our files.

Set VNNKIT_SCORER to the SCORING folder of vnncomp2026_results, and VNNKIT_SCORER_PYTHON to a Python with its
requirements, to run that scorer itself.
"""

import csv
import gzip
import os
import re
import shutil
import subprocess
import zipfile

import pytest

import vnnkit
from support import BENCHMARKS, DATA, as_json, codes, needs_data, script, text_v1, write_benchmark
from vnnkit.conformance.checks import outlines
from vnnkit.diagnostics import SourceText

GOOD = "((X_0 1.0)\n (Y_0 1.0))"
TWO_NETWORKS = """(vnnlib-version <2.0>)
(declare-network f (declare-input A real [1,1]) (declare-output B real [1,1]))
(declare-network g (equal-to f) (declare-input C real [1,1]) (declare-output D real [1,1]))
(assert (and (>= A[0,0] 0.0) (<= A[0,0] 1.0) (>= C[0,0] 0.0) (<= C[0,0] 1.0)))
(assert (>= B[0,0] (+ D[0,0] LIMIT)))
"""


def results(folder, *answers, name="b", witness=GOOD, seconds=1):
    """One answer for each of the properties p0, p1 and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [f"{name},x/onnx/net.onnx,x/vnnlib/p{at}.vnnlib,0,{word},{seconds}\n" for at, word in enumerate(answers)]
    with (folder / "results.csv").open("a") as stream:
        stream.writelines(rows)
    for at in (at for at, word in enumerate(answers) if word == "sat"):
        (folder / f"net_p{at}.counterexample.gz").write_bytes(gzip.compress(witness.encode()))


def points(field, benchmarks, **options):
    return {
        tool: total["points"]
        for tool, total in vnnkit.audit(field, benchmarks, reference=False, **options).tools().items()
    }


def write_pair(folder):
    write_benchmark(folder)
    for at, limit in enumerate(("0.5", "2.0")):
        (folder / "vnnlib" / f"p{at}.vnnlib").write_text(TWO_NETWORKS.replace("LIMIT", limit))
    listed = "\"[('f', 'onnx/net.onnx'), ('g', 'onnx/net.onnx')]\""
    (folder / "instances.csv").write_text("".join(f"{listed},vnnlib/p{at}.vnnlib,120\n" for at in range(2)))


def write_nested(folder):
    """Two instances whose files have the same names."""
    write_benchmark(folder)
    for topic, limit in (("medical", 0.5), ("ruarobot", 0.75)):
        shutil.copytree(folder / "onnx", folder / "onnx" / topic, ignore=shutil.ignore_patterns("medical"))
        (folder / "vnnlib" / topic).mkdir()
        (folder / "vnnlib" / topic / "p.vnnlib").write_text(text_v1(1, 1, f"(>= Y_0 {limit})"))
    rows = (f"onnx/{topic}/net.onnx,vnnlib/{topic}/p.vnnlib,120\n" for topic in ("medical", "ruarobot"))
    (folder / "instances.csv").write_text("".join(rows))


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["good/results", "liar/results"], ["good", "liar"]),
        (["runs/good", "runs/liar"], ["good", "liar"]),
        (["cora/2024_cora", "liar/2024_cora"], ["cora", "liar"]),
        (["cora", "liar"], ["cora", "liar"]),
        (["cora/good", "cora/liar"], ["good", "liar"]),
        (["2024_good", "2025_good"], ["2024_good", "2025_good"]),
        (["a/2024_cora", "a/2025_cora"], ["a", "a (2025_cora)"]),
    ],
)
def test_tools_are_told_apart(tmp_path, folders, names):
    results(tmp_path / "field" / folders[0], "sat", "unsat", name="cora")
    results(tmp_path / "field" / folders[1], "unsat", "unsat", name="CORA")
    assert points(tmp_path / "field", write_benchmark(tmp_path / "cora")) == dict(zip(names, (20, -140), strict=True))


def test_every_row_is_accounted_for(tmp_path):
    results(tmp_path / "tool" / "2024_b", "sat")
    results(tmp_path / "tool" / "2024_b", "sat", name="elsewhere")
    with (tmp_path / "tool" / "2024_b" / "results.csv").open("a") as stream:
        stream.write("B,onnx/net.onnx,vnnlib/p1.vnnlib,600,prepare_instance_timeout,-1\n")
        stream.write("b,test/test_nano.onnx,test/test_nano.vnnlib,0,unsat,1\nb,onnx/net.onnx,vnnlib/p0.vnnlib,0\n")
        stream.writelines(f"b,onnx/net.onnx,vnnlib/q{at}.vnnlib,0,unsat,1\n" for at in range(500))
    results(tmp_path / "tool", "sat")
    report = vnnkit.audit(tmp_path / "tool", write_benchmark(tmp_path / "b"), reference=False)
    assert [(row.tool, row.claim, row.points) for row in report.rows] == [("tool", "sat", 10), ("tool", "timeout", 0)]
    assert list(report.fates.values()) == [2, 1, 1, 1, 500, 1]
    assert [finding.severity for finding in report.findings] == ["error", "warning", "warning"]


@pytest.mark.parametrize(
    ("witness", "seconds", "expected"),
    [
        (GOOD, 1, [(10, 10), (10, -150), (10, -150)]),
        (GOOD, 21, [(10, 10), (10, -150), (0, 10)]),
        ("((X_0 1.0))", 1, [(-150, 10), (-150, 10), (10, -150)]),
        ("((X_0 1.0) (Y_0 1.0005))", 1, [(10, 10), (10, 10), (10, -150)]),
        ("((X_0 1.0) (Y_0 1.01))", 1, [(-150, 10), (-150, 10), (10, -150)]),
        ("((X_0 1.00005) (Y_0 1.00005))", 1, [(10, 10), (10, 10), (10, 10)]),
        ("((X_0 0.49995) (Y_0 0.49995))", 1, [(10, 10), (10, 10), (-150, 10)]),
        ("((X_0\t1.0) (Y_0 1.0))", 1, [(-150, 10), (-150, 10), (-150, 10)]),
    ],
)
def test_the_rules_of_each_year(tmp_path, witness, seconds, expected):
    results(tmp_path / "field" / "finder", "sat", witness=witness, seconds=seconds)
    results(tmp_path / "field" / "prover", "unsat")
    benchmark = write_benchmark(tmp_path / "b")
    scored = [points(tmp_path / "field", benchmark, rules=year) for year in (2024, 2025, None)]
    assert [(each["finder"], each["prover"]) for each in scored] == expected
    assert vnnkit.audit(tmp_path / "field", benchmark, reference=False).rows[0].late == (seconds > 20)


@needs_data
def test_the_published_points_of_2025():
    published = dict.fromkeys(("alpha_beta_crown", "neuralsat", "nnenum"), 1860)
    published |= {"pyrat": 1850, "cora": 1830, "sobolbox": 1460, "nnv": 1100}
    assert points(DATA / "results", BENCHMARKS / "acasxu", rules=2025).items() >= published.items()


def test_a_field_is_ranked_and_what_cannot_be_judged_earns_nothing(tmp_path, cli):
    for name in ("one", "two", "broken"):
        write_benchmark(tmp_path / "all" / name)
        results(tmp_path / "field" / "good" / f"2026_{name}", "sat", "unsat", name=name)
        results(
            tmp_path / "field" / "=half" / f"2026_{name}", "unsat" if name != "one" else "unknown", "unsat", name=name
        )
    results(tmp_path / "field" / "lazy", "timeout", name="two")
    (tmp_path / "all" / "broken" / "onnx" / "net.onnx").unlink()
    ended = cli("audit", tmp_path / "field", tmp_path / "all", "--no-reference", "-o", tmp_path / "out", "--json")
    report = as_json(ended)
    assert [(each["tool"], each["score"]) for each in report["ranking"]] == [("good", 200), ("=half", 50), ("lazy", 0)]
    incomplete = {(each["benchmark"], each["tool"]) for each in report["scores"] if not each["complete"]}
    assert incomplete == {("broken", "good"), ("broken", "=half"), ("two", "lazy")}
    assert {row["points"] for row in report["rows"] if row["benchmark"] == "broken"} == {0}
    assert (ended.returncode, "one: good 20, =half 10\n" in ended.stderr) == (1, True)
    assert not any("unknown" in row["reason"] + row["reference"] for row in report["rows"])
    table = list(csv.DictReader((tmp_path / "out" / "ranking.csv").read_text().splitlines()))
    assert [row["tool"] for row in table] == ["good", "'=half", "lazy"]
    assert (tmp_path / "out" / "two" / "net_p0.counterexample.gz").exists()


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    """Published benchmarks, and our results on them, laid out as the scorer wants them."""
    root = tmp_path_factory.mktemp("competition")
    write_benchmark(root / "submitted" / "plain", timeout=120)
    write_pair(root / "submitted" / "pair")
    write_nested(root / "submitted" / "safenlp")
    benchmarks = root / "vnncomp2026_benchmarks" / "benchmarks"
    assert vnnkit.convert(root / "submitted", benchmarks).instances == 6
    assert vnnkit.run(benchmarks, root / "results" / "first", jobs=1).counts == {"sat": 4, "unsat": 2}
    vnnkit.run(benchmarks / "plain" / "2.0", root / "results" / "second" / "2026_plain", jobs=1)
    shutil.copy(root / "results/second/2026_plain/results.csv", root / "results/second")
    (root / "results" / "liar").mkdir()
    (root / "results/liar/results.csv").write_text(
        (root / "results/first/results.csv").read_text().replace(",sat,", ",unsat,")
    )
    return root / "results", benchmarks


def test_results_have_the_scorers_paths_and_names_and_each_copy_is_judged_as_itself(competition):
    field, benchmarks = competition
    assert vnnkit.check(benchmarks).ok
    assert sorted(str(path.relative_to(field / "first")) for path in (field / "first").rglob("*.gz")) == [
        "2026_pair/f_g_p0.counterexample.gz",
        "2026_plain/net_p0.counterexample.gz",
        "2026_safenlp/medical_net_p.counterexample.gz",
        "2026_safenlp/ruarobot_net_p.counterexample.gz",
    ]
    assert ",vnncomp2026_benchmarks/benchmarks/plain/2.0/onnx/net.onnx," in (field / "second/results.csv").read_text()
    assert points(field, benchmarks) == {"first": 60, "second": 20, "liar": -580}
    assert vnnkit.run(benchmarks, field / "first", jobs=1).resumed == 6
    # The source has only 1.0, so a 2.0 witness can be neither right nor wrong there.
    report = vnnkit.audit(field / "second", field.parent / "submitted" / "plain", reference=False)
    assert (report.rows[0].unjudged, report.rows[0].wrong, report.ok) == (True, False, False)


def test_results_that_name_no_copy_are_judged_on_the_one_that_their_witness_is_for(competition, tmp_path):
    results(tmp_path, "sat", name="plain", witness="X real [1,1]\n1.0\nY real [1,1]\n1.0\n")
    assert list(points(tmp_path, competition[1] / "plain").values()) == [10]


@pytest.mark.skipif("VNNKIT_SCORER" not in os.environ, reason="VNNKIT_SCORER is not set")
def test_the_real_scorer_gives_our_points(competition):
    ours, benchmarks = competition
    field = ours.with_name("scored")
    # Its settings insist on these three tools, and on a benchmark `test`, which it then leaves out.
    shutil.copytree(benchmarks / "plain", benchmarks / "test")
    for tool, name in {"first": "alpha_beta_crown", "second": "neuralsat", "liar": "cora"}.items():
        listing = shutil.copytree(ours / tool, field / name) / "results.csv"
        row = listing.read_text().splitlines()[-1].split(",")
        row[0:5] = (
            "test",
            *(f"2026/benchmarks/test/1.0/{p}" for p in ("onnx/net.onnx", "vnnlib/p0.vnnlib")),
            "0",
            "unknown",
        )
        listing.write_text(listing.read_text() + ",".join(row) + "\n")
    scoring = shutil.copytree(os.environ["VNNKIT_SCORER"], field / "SCORING")
    command = [os.environ["VNNKIT_SCORER_PYTHON"], "process_results.py"]
    printed = subprocess.run(command, cwd=scoring, capture_output=True, text=True, check=True).stdout
    theirs = {
        (benchmark, tool): (int(score), float(share))
        for benchmark, lines in re.findall(r"Category 2026_(\w+):\n((?:\w+: .*%\)\n)+)", printed)
        for tool, score, share in re.findall(r"(\w+): (\S+) \((\S+)%", lines)
    }
    scores = [each for each in vnnkit.audit(field, benchmarks, reference=False).scores if each.benchmark != "test"]
    assert theirs == {(each.benchmark, each.tool): (each.points, each.normalised) for each in scores}
    assert len(theirs) == 7


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("instances.csv", "20\n", "20\n\n", "blank"),
        ("instances.csv", ",vnnlib", ", vnnlib", "spaces"),
        ("instances.csv", "onnx/net.onnx", "net.onnx", "in `onnx/`"),
        ("vnnlib/p0.vnnlib", "(assert (<= X_0 1))", "", "unbounded"),
    ],
)
def test_check_fails_what_the_scorer_stops_on(tmp_path, file, old, new, named):
    shutil.copy(write_benchmark(tmp_path) / "onnx" / "net.onnx", tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    first = vnnkit.check(tmp_path).findings[0]
    assert (first.severity, named in first.message) == ("error", True)


def test_queries_checked_in_other_processes_have_the_same_findings(tmp_path, monkeypatch):
    (write_benchmark(tmp_path, (1, 2, 3)) / "vnnlib" / "p0.vnnlib").write_text(text_v1(2, 1, "(> Y_0 1)"))
    (tmp_path / "vnnlib" / "p1.vnnlib").write_text("(assert")
    alone = vnnkit.check(tmp_path).findings
    monkeypatch.setattr(outlines, "_WORTH_SPREADING", 0)
    assert vnnkit.check(tmp_path).findings == alone
    assert codes(alone) == ["scorer-form", "count-mismatch", "unclosed"]


def test_a_folder_is_reported_benchmark_by_benchmark(tmp_path, cli):
    write_benchmark(tmp_path / "a")
    (write_benchmark(tmp_path / "b") / "onnx" / "net.onnx").unlink()
    lines = cli("check", tmp_path).stdout.replace(str(tmp_path), "").splitlines()
    assert [line.split(":")[0] for line in lines] == ["/a", "/b/instances.csv", "/b", "1 error"]


@pytest.mark.parametrize(
    ("version", "witness"),
    [("2.0", "X real[1,1]\n1\nY real [1,1]\n1"), ("2.0", "X real [1 1]\n1\nY real [1,1]\n1"), ("1.0", "((X_0\t1))")],
)
def test_validate_warns_of_spacing_that_the_scorer_rejects(tmp_path, version, witness):
    network = write_benchmark(tmp_path) / "onnx" / "net.onnx"
    query = vnnkit.convert_query(tmp_path / "vnnlib" / "p0.vnnlib", to=version, networks=network).query
    validation = vnnkit.validate(SourceText("witness", witness.encode()), query, network)
    assert (validation.verdict, codes(validation.findings)) == ("valid", ["witness-form"])


def test_what_is_published_passes_our_check_or_says_why_not(tmp_path):
    (write_benchmark(tmp_path / "strict") / "vnnlib" / "p1.vnnlib").write_text(text_v1(1, 1, "(> Y_0 1)"))
    published = vnnkit.convert(tmp_path / "strict", tmp_path / "one")
    assert (published.versions, vnnkit.check(tmp_path / "one").ok) == (("2.0",), True)
    assert "no 1.0 copy" in published.findings[0].message
    [warning] = vnnkit.convert(write_benchmark(tmp_path / "long", timeout=20000), tmp_path / "two").findings
    assert (warning.code, "convert again" in warning.hint) == ("total-timeout", True)
    assert warning.file == str(tmp_path / "two/1.0/instances.csv")
    assert f"also in {tmp_path / 'two/2.0/instances.csv'}" in warning.message


def test_a_new_tool_carries_its_package_and_passes_whole_seconds(tmp_path):
    assert vnnkit.new_tool(tmp_path / "ours") == vnnkit.check(tmp_path / "ours").findings == []
    [wheel] = (tmp_path / "ours").glob("*.whl")
    assert {"vnnkit/cli/main.py", "vnnkit/spec/v1.lark"} <= set(zipfile.ZipFile(wheel).namelist())
    solver = script(tmp_path / "solver", '[ "${@: -1}" = 480 ] && echo unsat')
    warnings = vnnkit.new_tool(tmp_path / "theirs", [str(solver)])
    assert codes(warnings) == ["not-portable"] * 2
    query = write_benchmark(tmp_path / "b") / "vnnlib" / "p1.vnnlib"
    subprocess.run([tmp_path / "theirs/run_instance.sh", "v1", "b", "m", query, tmp_path / "out", "480.0"], check=True)
    assert (tmp_path / "out").read_text() == "unsat\n"
    (tmp_path / "theirs" / "prepare_instance.sh").write_bytes(b"#!/bin/bash\r\n")
    assert "Windows line ends" in vnnkit.check(tmp_path / "theirs").findings[0].message


def write_editions(folder, merged):
    """p0 was `unsat` in 2022, and p1 `sat`, with a witness that fails on the files of 2023."""
    for year, answers, witness in ((2022, ("unsat", "sat"), "((X_0 9.0) (Y_0 9.0))"), (2023, ("sat", "unsat"), GOOD)):
        results(own := folder / f"{year}_b", *answers, witness=witness)
        rows = (own / "results.csv").read_text().replace(",x/", f",vnncomp{year}_benchmarks/benchmarks/b/")
        (own / "results.csv").unlink()
        with ((folder if merged else own) / "results.csv").open("a") as stream:
            stream.write(rows)


@pytest.mark.parametrize("merged", [False, True])
def test_rows_of_another_year_are_not_judged_on_files_of_the_same_names(tmp_path, merged):
    write_editions(tmp_path / "field" / "tool", merged)
    write_benchmark(benchmark := tmp_path / "vnncomp2023_benchmarks" / "benchmarks" / "b")
    report = vnnkit.audit(tmp_path / "field", benchmark)
    assert [(row.tool, row.status) for row in report.rows] == [("tool", "confirmed")] * 2
    assert (report.ok, report.fates["counted"], report.fates["other-benchmark"]) == (True, 2, 2)
    with pytest.raises(vnnkit.VnnkitError, match="editions 2022, 2023 of b"):
        vnnkit.audit(tmp_path / "field", benchmark.rename(tmp_path / "b"))


def test_results_of_one_other_year_are_judged_with_a_warning_unless_they_are_ours(tmp_path):
    write_editions(tmp_path / "field" / "tool", merged=False)
    shutil.rmtree(tmp_path / "field" / "tool" / "2022_b")
    write_benchmark(benchmark := tmp_path / "vnncomp2024_benchmarks" / "b")
    vnnkit.run(benchmark.parent, tmp_path / "field" / "ours", jobs=1)
    report = vnnkit.audit(tmp_path / "field", benchmark)
    assert {tool: total["points"] for tool, total in report.tools().items()} == {"ours": 20, "tool": 20}
    assert [finding.message[:38] for finding in report.findings] == ["results of 2023 are judged on the file"]
