"""What happens around the search: a cold or damaged cache, and work that outlives its time limit."""

import fcntl
import os
import subprocess
import sys
import threading
from fractions import Fraction

import onnx
import pytest
import z3

import vnnkit
from exact_optimum import exact_maximum
from support import mlp, random_layers, text_v1
from vnnkit.query.analysis.smt import Smt
from vnnkit.query.reading import syntax
from vnnkit.stopping import StoppedError, stopping_when
from vnnkit.verifier.search import strategy
from vnnkit.verifier.search.kernels import loading
from vnnkit.verifier.search.kernels.jit import kernel_cache

SIZES = (2, 8, 7, 1)


@pytest.fixture
def instance():
    """An `unsat` query, and its network."""
    threshold = exact_maximum(SIZES, 2) + Fraction(1, 1000)
    return text_v1(2, 1, f"(>= Y_0 {threshold})"), mlp(random_layers(SIZES, 2))


@pytest.mark.parametrize("method", ["auto", "complete"])
@pytest.mark.parametrize("compiling_checks", [2, 10**9])
def test_a_search_goes_on_while_the_compiler_works(instance, method, compiling_checks, monkeypatch):
    """With few checks, the compiled code arrives in the middle of the search, and takes over."""
    checks = iter(range(compiling_checks))
    monkeypatch.setattr(strategy, "_TINY_CORE", 0)
    monkeypatch.setattr(loading, "load_soon", lambda _: False)
    monkeypatch.setattr(loading, "is_compiling", lambda: next(checks, None) is not None)
    assert vnnkit.verify(vnnkit.parse_query(instance[0]), instance[1], method=method).answer == "unsat"
    assert next(checks, None) != 0


def test_a_first_run_answers_while_another_process_holds_the_cache(instance, tmp_path):
    (tmp_path / "q.vnnlib").write_text(instance[0])
    onnx.save(instance[1], tmp_path / "net.onnx")
    (folder := tmp_path / kernel_cache().name).mkdir()
    code = "import vnnkit.verifier.search.strategy as s, vnnkit; s._TINY_CORE = 0\n"
    code += "print(vnnkit.verify('q.vnnlib', 'net.onnx', progress=print).answer)"
    fcntl.flock(lock := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    environment = os.environ | {"VNNKIT_CACHE": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True).splitlines()
    os.close(lock)
    assert lines[0].startswith("compiling")
    assert lines[-1] == "unsat"
    assert not list(folder.rglob("*.nbc"))


def test_a_truncated_file_of_compiled_code_is_rebuilt(tmp_path, monkeypatch):
    """A small kernel stands in for the search, which takes long to compile."""
    (tmp_path / "small.py").write_text(
        "from vnnkit.verifier.search.kernels import jit, loading\n"
        "@jit.helper\ndef inner(x):\n    return x + 1\n"
        "@jit.entry\ndef outer(x):\n    return 2 * inner(x)\n"
        "loading._call_kernel = lambda: print(outer(1))\n"
        "loading._compile()\n"
    )
    monkeypatch.setenv("VNNKIT_CACHE", str(tmp_path / "cache"))

    def run():
        assert subprocess.check_output([sys.executable, tmp_path / "small.py"], text=True) == "4\n"
        return sorted((tmp_path / "cache").rglob("*.nb[ic]"))

    files = run()
    assert len(files) == 4
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    damaged = [path.stat().st_size for path in files]
    assert all(path.stat().st_size > size for path, size in zip(run(), damaged, strict=True))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_grammar_is_rebuilt(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("VNNKIT_CACHE", str(tmp_path))
    syntax._lalr_parser(vnnkit.spec.grammar(1))
    [path] = (path for path in tmp_path.rglob("*") if path.is_file())
    os.truncate(path, size := int(path.stat().st_size * kept))
    assert syntax._lalr_parser(vnnkit.spec.grammar(1)).terminals
    assert path.stat().st_size > size


def test_z3_is_interrupted_once_the_caller_stops():
    """On the pigeonhole principle, which takes z3 hours at this size."""
    smt = Smt()
    holes = [[z3.Bool(f"{pigeon} {hole}", smt.context) for hole in range(20)] for pigeon in range(21)]
    apart = [z3.Not(z3.And(a[k], b[k])) for i, a in enumerate(holes) for b in holes[:i] for k in range(20)]
    with stopping_when(lambda: True), pytest.raises(StoppedError):
        smt.solve([*map(z3.Or, holes), *apart], 1e6)


def test_reading_stops_with_verify(instance, tmp_path, monkeypatch):
    sums = [f"(<= (+ X_0 X_1) {limit})" for limit in range(2, 2000)]
    (tmp_path / "q.vnnlib").write_text(text_v1(2, 1, *sums))
    words, workers, terminal = [], set(), syntax._Language.terminal

    def counted(language, word):
        words.append(word)
        workers.add(threading.current_thread())
        return terminal(language, word)

    monkeypatch.setattr(syntax._Language, "terminal", counted)
    assert vnnkit.verify(tmp_path / "q.vnnlib", instance[1], stop=lambda: len(words) > 100).answer == "timed-out"
    workers.pop().join()
    assert len(words) < 120
