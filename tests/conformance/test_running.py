import csv
import subprocess
import sys
import time

import psutil
import pytest

import vnnkit
from support import BENCHMARKS, DATA, ROOT, as_json, needs_data, script, write_benchmark


def answers(folder):
    return [row[4] for row in csv.reader((folder / "results.csv").read_text().splitlines())]


def test_a_refused_instance_costs_one_row(tmp_path, cli):
    (write_benchmark(tmp_path / "b", (0.5, 2, 3)) / "vnnlib" / "p1.vnnlib").write_text("(assert")
    ended = cli("run", tmp_path / "b", "-o", tmp_path / "out")
    assert (ended.returncode, answers(tmp_path / "out")) == (1, ["sat", "error", "unsat"])
    witness = tmp_path / "out" / "net_p0.counterexample.gz"
    assert vnnkit.validate(witness, tmp_path / "b/vnnlib/p0.vnnlib", tmp_path / "b/onnx/net.onnx").verdict == "valid"


def test_a_cause_that_fails_many_rows_is_printed_for_a_few(tmp_path, cli):
    write_benchmark(tmp_path / "b", [0.5] * 11)
    for number in range(10):
        (tmp_path / "b" / "vnnlib" / f"p{number}.vnnlib").unlink()
    (tmp_path / "b" / "vnnlib" / "p10.vnnlib").write_text("(assert")
    ended = cli("run", tmp_path / "b", "-o", tmp_path / "out", "--json")
    assert [ended.stderr.count(text) for text in ("error[unreadable]", "error[unclosed]", "7 more rows")] == [3, 1, 1]
    assert all(row["findings"] for row in as_json(ended)["rows"])


def test_a_killed_run_resumes_and_other_results_are_kept(tmp_path):
    benchmark, out = write_benchmark(tmp_path / "b", (0.5, 2, 3)), tmp_path / "out"

    def interrupt(done, *_):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vnnkit.run(benchmark, out, progress=interrupt)
    with (out / "results.csv").open("a") as stream:
        stream.write("b,onnx/net.onnx,vnn")
    assert (vnnkit.run(benchmark, out).resumed, answers(out)) == (2, ["sat", "unsat", "unsat"])
    (benchmark / "vnnlib" / "p0.vnnlib").write_text((benchmark / "vnnlib" / "p1.vnnlib").read_text())
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        vnnkit.run(benchmark, out)
    assert vnnkit.run(benchmark, out, overwrite=True).counts == {"unsat": 3}
    assert not list(out.glob("*.gz"))


def test_a_tool_that_hangs_crashes_forks_or_babbles_costs_one_row_each(tmp_path):
    body = f"""case "$4" in
        *p0*) sleep 600 ;;
        *p1*) echo unsat > "$5"; kill -SEGV $$ ;;
        *p2*) setsid sleep 600 & echo $! > '{tmp_path}/orphan'; echo HOLDS > "$5" ;;
        *p3*) head -c 3000000 /dev/urandom | tee "$5" ;;
        *p4*) sleep 2.3; echo unsat > "$5" ;;
        *) test -f "$3" && printf 'violated\\r\\n((X_0 1))' > "$5" ;;
    esac"""
    script(tmp_path / "tool" / "run_instance.sh", body)
    vnnkit.run(write_benchmark(tmp_path / "b", range(6), timeout=2), tmp_path / "out", tool=tmp_path / "tool")
    assert answers(tmp_path / "out") == ["timeout", "error", "unsat", "error", "timeout", "sat"]
    orphan = int((tmp_path / "orphan").read_text())
    assert not psutil.pid_exists(orphan) or psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE


def test_names_stay_text_in_results_commands_and_the_report(tmp_path):
    benchmark, name = write_benchmark(tmp_path / "=1+1"), "=<script>é $(touch x) 'a'.vnnlib"
    (benchmark / "vnnlib" / "p0.vnnlib").rename(benchmark / name)
    (benchmark / "instances.csv").write_text(f"onnx/net.onnx,{name},20\n")
    vnnkit.new_tool(tmp_path / "tool")
    assert vnnkit.run(benchmark, tmp_path / "<b>", tool=tmp_path / "tool").counts == {"sat": 1}
    assert not any(
        cell.startswith("=") for cell in next(csv.reader((tmp_path / "<b>" / "results.csv").read_text().splitlines()))
    )
    assert vnnkit.audit(tmp_path / "<b>", benchmark, tmp_path / "report").ok
    page = (tmp_path / "report" / "report.html").read_text()
    assert ("<script" in page, "<b>" in page, "&lt;script&gt;é" in page) == (False, False, True)


def test_an_audit_refutes_with_our_own_witness_and_scores(tmp_path, cli):
    benchmark, rows = (
        write_benchmark(tmp_path / "b", (0.5, 2, 3, 4)),
        [("unsat", 1), ("holds", 1), ("sat", 1), ("unsat", 21)],
    )
    (tmp_path / "field" / "rash").mkdir(parents=True)
    lines = [
        f"b;elsewhere/onnx/net.onnx;elsewhere/vnnlib/p{at}.vnnlib;0,5;{claim};{time}"
        for at, (claim, time) in enumerate(rows)
    ]
    (tmp_path / "field" / "rash" / "results.csv").write_text(
        "\r\n".join(["category;net;prop;prep;result;time", *lines])
    )
    ended = cli("audit", tmp_path / "field", benchmark, "-o", tmp_path / "out", "--json")
    found = [(row["status"], row["wrong"], row["points"]) for row in as_json(ended)["rows"]]
    assert found == [
        ("refuted", True, -150),
        ("confirmed", False, 10),
        ("bad-witness", True, -150),
        ("no-answer", False, 0),
    ]
    assert ended.returncode == 1
    assert vnnkit.validate(
        tmp_path / "out" / "net_p0.counterexample.gz", benchmark / "vnnlib/p0.vnnlib", benchmark / "onnx/net.onnx"
    ).ok
    assert vnnkit.audit(tmp_path / "field", benchmark, reference=False).rows[0].status == "not-confirmed"


def test_an_audit_names_a_word_that_is_no_result(tmp_path):
    (results := tmp_path / "tool.csv").write_text("b,onnx/net.onnx,vnnlib/p0.vnnlib,0,unsta,1\n")
    report = vnnkit.audit(results, write_benchmark(tmp_path / "b"), reference=False)
    assert (report.rows[0].status, "`unsta`" in report.findings[0].message) == ("no-answer", True)


def test_a_broken_instance_costs_an_audit_one_row(tmp_path):
    vnnkit.run(benchmark := write_benchmark(tmp_path / "b", (0.25, 0.5)), tmp_path / "out")
    (benchmark / "vnnlib" / "p0.vnnlib").write_text("(assert")
    report = vnnkit.audit(tmp_path / "out", benchmark)
    assert [(row.claim, row.status) for row in report.rows] == [("sat", "not-confirmed"), ("sat", "confirmed")]
    assert (report.ok, report.findings[0].code) == (False, "unclosed")
    assert [row.points for row in report.rows] == [0, 10]


@needs_data
def test_the_audit_of_a_published_field():
    rows = vnnkit.audit(DATA / "results", BENCHMARKS / "acasxu").rows
    assert sum(row.witness in ("invalid", "malformed") for row in rows) == 20
    assert sum(row.witness == "within-tolerance" for row in rows) == 19
    refuted = [(row.tool, row.network, row.property) for row in rows if row.status == "refuted"]
    assert refuted == [("sobolbox", "onnx/ACASXU_run2a_1_3_batch_2000.onnx", "vnnlib/prop_2.vnnlib")]
    assert sum(row.wrong for row in rows) == 21
    assert not any(row.status == "not-confirmed" for row in rows)


def test_a_cluster_needs_no_shared_files_and_survives_a_dead_worker(tmp_path, monkeypatch):
    from distributed import LocalCluster

    benchmark, seen = write_benchmark(tmp_path / "b", [0.5, 2] * 6), tmp_path / "seen"
    slow = script(tmp_path / "slow", f"pwd >> '{seen}'; sleep 0.2; exec vnnkit \"$@\"")
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp://"
    ) as cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
            "--host=127.0.0.1",
        ]
        workers = [subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            while len(cluster.scheduler.workers) < 2:
                assert [worker.poll() for worker in workers] == [None, None]
                time.sleep(0.1)
            monkeypatch.chdir(tmp_path)
            options = {"scheduler": cluster.scheduler_address}
            vnnkit.run("b", "out", tool=slow, progress=lambda done, *_: done == 3 and workers[0].kill(), **options)
            assert (answers(tmp_path / "out"), workers[0].poll()) == (["sat", "unsat"] * 6, -9)
            assert str(benchmark) not in seen.read_text()
            assert {row.status for row in vnnkit.audit("out", "b", **options).rows} == {"confirmed"}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_our_own_entry_is_what_the_scaffold_writes(tmp_path):
    vnnkit.new_tool(tmp_path / "tool")
    for path in (tmp_path / "tool").glob("*.[sp][hy]"):
        assert path.read_text() == (ROOT / "vnncomp_scripts" / path.name).read_text(), path.name
