"""What `run` resumes, what it refuses to, and what it leaves running."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import onnx
import psutil
import pytest

import vnnkit
from support import DATA, VNNKIT, as_json, mlp, needs_data, script, write_benchmark
from vnnkit.conformance.benchmarks.benchmark import open_benchmark
from vnnkit.conformance.running import record, scheduler

UNSAT = "echo unsat"


def scaled(factor):
    return mlp([(np.full((1, 1), float(factor)), np.zeros(1))])


def save_apart(model, folder):
    (folder / "onnx" / "weights").unlink(missing_ok=True)
    onnx.save(model, folder / "onnx" / "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)


def as_first_format(benchmark, out):
    """The record that the first release would have written."""
    opened = open_benchmark(benchmark)
    text = repr([(row.networks, row.query, row.timeout) for row in opened.rows])
    files = [benchmark / path for path in sorted({path for row in opened.rows for path in row.paths})]
    settings = json.loads((out / "run.json").read_text())["settings"]
    (out / "run.json").write_text(
        json.dumps({"format": 1, "benchmark": record._digest(text, files), "settings": settings})
    )


@needs_data
def test_what_the_first_release_wrote_opens_whole(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "released" / "format-1", tmp_path / "copy", copy_function=shutil.copyfile))

    def statuses():
        return [row["status"] for row in as_json(cli("audit", "results", "benchmark", "--json"))["rows"]]

    assert statuses() == ["confirmed", "confirmed"]
    for _ in range(2):
        resumed = as_json(cli("run", "benchmark", "-o", "results", "--json"))
        assert [(row["result"], row["seconds"]) for row in resumed["rows"]] == [("sat", 0.054), ("unsat", 0.638)]
        assert resumed["resumed"] == 2
    assert statuses() == ["confirmed", "confirmed"]
    epochs = []
    options = {"checkpoint": "checkpoint.pt", "progress": lambda epoch, *_: epochs.append(epoch)}
    vnnkit.train("data.csv", [2, 8, 1], "out.onnx", vnnkit.Recipe(epochs=5), **options)
    assert sorted(set(epochs)) == [3, 4]  # Counted from 0.


@pytest.mark.parametrize("is_first_format", [False, True])
def test_changed_external_weights_are_not_resumed(tmp_path, is_first_format):
    benchmark, tool, out = write_benchmark(tmp_path / "b"), script(tmp_path / "tool", UNSAT), tmp_path / "out"
    save_apart(scaled(1), benchmark)
    vnnkit.run(benchmark, out, tool=tool)
    if is_first_format:
        as_first_format(benchmark, out)
        assert vnnkit.run(benchmark, shutil.copytree(out, tmp_path / "copy"), tool=tool).resumed == 2
    save_apart(scaled(3), benchmark)
    os.utime(benchmark / "onnx" / "weights", (time.time() + 5,) * 2)
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        vnnkit.run(benchmark, out, tool=tool)


@pytest.mark.parametrize("changed", ["tool/scripts/run_instance.sh", "tool/src/solver.py", "else where/solver"])
def test_a_changed_tool_is_not_resumed_but_its_logs_may_change(tmp_path, changed):
    solver = script(tmp_path / "else where" / "solver", UNSAT)
    script(tmp_path / "tool/src/solver.py", "")
    script(tmp_path / "tool/scripts/run_instance.sh", f"""date >> "$(dirname "$0")/log"; '{solver}' > "$5" """)
    arguments = write_benchmark(tmp_path / "b"), tmp_path / "out"
    assert [vnnkit.run(*arguments, tool=tmp_path / "tool").resumed for _ in range(2)] == [0, 2]
    script(tmp_path / changed, "echo unknown")
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        vnnkit.run(*arguments, tool=tmp_path / "tool")


def test_a_second_run_is_kept_out_and_errors_are_tried_again(tmp_path):
    tool = script(tmp_path / "tool", f"""case "$2" in *p1*) test -e '{tmp_path}/mended' || exit 1;; esac; {UNSAT}""")
    arguments, refusals = (write_benchmark(tmp_path / "b"), tmp_path / "out"), []

    def intrude(*_):
        with pytest.raises(vnnkit.VnnkitError, match="another run") as refusal:
            vnnkit.run(*arguments, tool="true", overwrite=True)
        refusals.append(refusal)

    assert vnnkit.run(*arguments, tool=tool, progress=intrude).counts == {"unsat": 1, "error": 1}
    assert refusals
    (tmp_path / "mended").touch()
    again = vnnkit.run(*arguments, tool=tool)
    assert (again.resumed, again.counts) == (1, {"unsat": 2})


def test_a_run_never_writes_over_its_benchmark(tmp_path):
    index = (write_benchmark(tmp_path) / "instances.csv").rename(tmp_path / "results.csv")
    before = index.read_text()
    with pytest.raises(vnnkit.VnnkitError, match="replace the input"):
        vnnkit.run(index, tmp_path, overwrite=True)
    assert index.read_text() == before


def test_a_row_that_names_the_gzipped_twin_gets_it(tmp_path):
    benchmark = write_benchmark(tmp_path / "b")
    (benchmark / "onnx" / "net.onnx.gz").write_bytes(gzip.compress(scaled(3).SerializeToString()))
    (benchmark / "instances.csv").write_text(
        "onnx/net.onnx,vnnlib/p1.vnnlib,60\nonnx/net.onnx.gz,vnnlib/p1.vnnlib,60\n"
    )
    tool = script(
        tmp_path / "tool", f"""cmp -s "${{4#*=}}" '{benchmark}/onnx/net.onnx' && echo unsat || echo unknown"""
    )
    answers = [result.outcome.answer for result in vnnkit.run(benchmark, tmp_path / "out", tool=tool).results]
    assert answers == ["unsat", "unknown"]
    assert [row.claim for row in vnnkit.audit(tmp_path / "out", benchmark, reference=False).rows] == answers
    vnnkit.convert(benchmark, tmp_path / "published")
    copy = open_benchmark(tmp_path / "published")
    assert [vnnkit.verify(copy.file(row.query), copy.models(row)).answer for row in copy.rows] == ["unsat", "sat"]


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_tool_does_not_outlive_its_run(tmp_path, ending):
    noted = tmp_path / "pid"
    tool = script(tmp_path / "tool", f"echo $$ > '{noted}.new'; mv '{noted}.new' '{noted}'; exec sleep 600")
    command = [VNNKIT, "run", write_benchmark(tmp_path / "b", timeout=600), "-o", tmp_path / "out", "--tool", tool]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as run:
        while not noted.exists():
            assert run.poll() is None
            time.sleep(0.05)
        sleeper = psutil.Process(int(noted.read_text()))
        while len(psutil.Process(run.pid).children()) < 2:
            time.sleep(0.05)
        run.send_signal(ending)
    for _ in range(600):
        if not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    sleeper.kill()
    pytest.fail("the tool is still running")


def test_a_cluster_carries_certificates_and_a_run_ends_when_its_last_worker_does(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(scheduler, "_PATIENCE_SECONDS", 0)
    benchmark, lines = write_benchmark(tmp_path / "b", range(2, 8), timeout=120), []
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp://"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as local:
        with pytest.raises(vnnkit.VnnkitError, match="last worker"):
            vnnkit.run(
                benchmark,
                tmp_path / "out",
                proofs=True,
                scheduler=local.scheduler_address,
                progress=lambda done, *_: done == 1 and local.scale(0),
                notify=lines.append,
            )
        assert "has no worker" in lines[0]
    assert {row.status for row in vnnkit.audit(tmp_path / "out", benchmark, reference=False).rows} == {"certified"}


def test_proofs_are_added_to_earlier_results_and_a_wrong_one_certifies_nothing(tmp_path):
    benchmark, out = write_benchmark(tmp_path / "b", (0.5, 2), timeout=120), tmp_path / "field" / "ours"
    vnnkit.run(benchmark, out, jobs=1)
    assert vnnkit.run(benchmark, out, proofs=True).resumed == 1
    (liar := tmp_path / "field" / "liar").mkdir()
    (liar / "results.csv").write_text((out / "results.csv").read_text().replace(",sat,", ",unsat,"))
    shutil.copy(out / "net_p1.vnncert", liar / "net_p0.vnncert")
    rows = vnnkit.audit(tmp_path / "field", benchmark, reference=False).rows
    assert [(row.tool, row.status, row.certificate) for row in rows] == [
        ("liar", "refuted", "invalid"),
        ("ours", "confirmed", None),
        ("liar", "confirmed", None),
        ("ours", "certified", "valid"),
    ]


def test_a_result_that_is_lost_with_the_last_worker_is_not_waited_for(monkeypatch):
    import distributed

    def result_after_the_loss(future, fetch=distributed.Future.result):
        future.exception()
        local.scale(0)
        while local.scheduler.workers:
            time.sleep(0.01)
        return fetch(future, timeout=30)

    monkeypatch.setattr(scheduler, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(distributed.Future, "result", result_after_the_loss)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp://"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as local,
        scheduler.open_cluster(local.scheduler_address, print) as cluster,
        pytest.raises(vnnkit.VnnkitError, match="last worker"),
    ):
        list(cluster.results([-1], lambda number: cluster.submit(abs, number)))
