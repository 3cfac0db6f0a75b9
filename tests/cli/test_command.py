"""The command as a process: its streams, its exit codes, and how it ends."""

import os
import signal
import subprocess
import sys
import time
import zipfile

import onnx
import psutil
import pytest

import vnnkit
from support import VNNKIT, as_json, mlp, process, random_layers, text_v1, write_benchmark


@pytest.fixture
def hard(tmp_path):
    """A benchmark whose instances nothing decides soon."""
    onnx.save(
        mlp(random_layers((60, 200, 200, 200, 1), 0)),
        write_benchmark(tmp_path / "b", timeout=600) / "onnx" / "net.onnx",
    )
    for path in (tmp_path / "b" / "vnnlib").iterdir():
        path.write_text(text_v1(60, 1, "(>= Y_0 6)"))
    return tmp_path / "b"


def test_results_go_to_stdout_and_the_meaning_to_stderr(tmp_path):
    write_benchmark(tmp_path)
    unsat, missing = (
        process("verify", tmp_path / "vnnlib" / name, "--network", f"N={tmp_path}/onnx/net.onnx")
        for name in ("p1.vnnlib", "no")
    )
    assert (unsat.returncode, unsat.stdout, "no solution exists" in unsat.stderr) == (0, "unsat\n", True)
    assert (missing.returncode, missing.stdout, "Traceback" in missing.stderr) == (2, "", False)


def test_a_timeout_says_how_close_the_bound_came(hard):
    ended = process(
        "verify", hard / "vnnlib/p0.vnnlib", "--network", hard / "onnx/net.onnx", "--timeout", "3.0", timeout=60
    )
    assert (ended.returncode, ended.stdout, "the lowest bound is" in ended.stderr) == (0, "timed-out\n", True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_a_run(hard, tmp_path, stop):
    command = [VNNKIT, "run", hard, "-o", tmp_path / "out", "--jobs", "2"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as run:
        while len(workers := psutil.Process(run.pid).children()) < 2:
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(stop)
        # The workers share this pipe, so it closes only when they are all gone.
        assert b"Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == (-9 if stop == signal.SIGKILL else 130)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 1)[1])


def test_a_closed_pipe_and_a_full_disk(tmp_path):
    (query := tmp_path / "q.vnnlib").write_text(text_v1(5000, 1, "(>= Y_0 0)"))
    ended = subprocess.run(f"'{VNNKIT}' convert '{query}' | head -n 1", shell=True, capture_output=True, check=False)
    assert (ended.stdout, ended.stderr) == (b"(declare-const X_0 Real)\n", b"")
    (target := tmp_path / "out.vnnlib").write_text("earlier")
    ended = subprocess.run(
        f"ulimit -f 8; exec '{VNNKIT}' convert '{query}' -o '{target}'", shell=True, capture_output=True, check=False
    )
    assert (ended.returncode, b"unwritable" in ended.stderr) == (2, True)
    assert (sorted(tmp_path.iterdir()), target.read_text()) == ([target, query], "earlier")


def test_checking_a_property_imports_nothing_heavy(tmp_path):
    ended = process(
        "check", write_benchmark(tmp_path) / "vnnlib" / "p0.vnnlib", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ("lark" in imported, imported & {"onnx", "numba", "z3", "torch"}) == (True, set())


def test_the_standards_questions_are_answered(cli):
    assert (cli("--name").stdout, cli("--version").stdout) == ("vnnkit\n", f"{vnnkit.__version__}\n")
    assert cli("supports", "--vnnlib-versions").stdout == "1.0\n2.1\n"
    assert cli("supports", "--arithmetic-complexity-theories").stdout.split() == ["BND", "OUTC", "LIN", "POLY"]
    assert {"LRN", "Where", "Constant"} <= set(cli("supports", "--onnx-operators").stdout.split())


def test_a_finding_shows_its_line_with_a_caret_and_no_control_codes(tmp_path, cli):
    (query := tmp_path / "q.vnnlib").write_text(text_v1(1, 1, "(Y_0 <= 1)") + "\x1b[2J")
    ended = cli("check", query)
    assert "    (assert (Y_0 <= 1))\n                 ^\n    hint: write (<= Y_0 1)" in ended.stdout
    assert (ended.returncode, "\x1b" in ended.stdout) == (1, False)


def test_errors_are_json_too(cli):
    ended = cli("verify", "--json", "--timeout", "soon")
    assert (ended.returncode, as_json(ended)["findings"][0]["code"]) == (2, "bad-argument")


def test_completion_is_a_valid_script(cli):
    text = cli("completion", "bash").stdout
    assert ("--safe-region" in text, subprocess.run(["bash", "-n"], input=text, text=True, check=False).returncode) == (
        True,
        0,
    )


def test_the_official_package_still_imports_beside_ours(tmp_path):
    code = "import vnnkit, vnnlib; print(vnnlib.parse_query_string.__name__)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=False).stdout
        == b"parse_query_string\n"
    )


def test_every_exported_name_exists():
    assert all(callable(getattr(vnnkit, name)) for name in vnnkit.__all__)


@pytest.mark.parametrize("name", ["d.npz", "m.pt", "m.keras"])
def test_an_archive_that_unpacks_enormously_is_refused(tmp_path, cli, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", "")
        archive.getinfo("x.npy").file_size = 2**40
    command = ["train", "--layers", "2,1"] if name == "d.npz" else ["convert"]
    ended = cli(*command, tmp_path / name, "-o", tmp_path / "m.onnx")
    assert (ended.returncode, "[limit]" in ended.stderr, (tmp_path / "m.onnx").exists()) == (2, True, False)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_json_is_utf8_in_any_locale(tmp_path, encoding):
    (path := tmp_path / "é.vnnlib").write_text(text_v1(1, 1, "(>= Y_0 0)"))
    ended = process("check", path, "--json", env={**os.environ, "PYTHONIOENCODING": encoding}, encoding="utf-8")
    assert list(as_json(ended)["subjects"]) == [str(path)]
