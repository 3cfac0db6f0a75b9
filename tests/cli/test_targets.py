"""No command writes over one of its inputs, or writes two things to one file."""

import gzip
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest

import vnnkit
from support import mlp, random_layers, text_v1, write_benchmark
from vnnkit.files import check_targets, new_folder, write_text

BALL = "--network m.onnx --epsilon 0.1"
TRAIN = "train d.csv --epochs 1"
CLASHES = [
    "verify q.vnnlib --network m.onnx --proof q.vnnlib",
    "verify q.vnnlib --network m.onnx --proof link.onnx",
    "convert q.vnnlib --network m.onnx -o m.onnx",
    "convert q.vnnlib --to 2.0 -o q.vnnlib",
    "convert q.vnnlib --to 2.0 -o new/../q.vnnlib",
    "convert q.vnnlib --network m.onnx -o link.onnx",
    "convert q.vnnlib --network link.onnx -o m.onnx",
    "convert q.vnnlib --network m.onnx -o hard.onnx",
    "convert q.vnnlib --network split.onnx -o weights.png",
    "convert packed.vnnlib --to 2.0 -o packed.vnnlib",
    "convert packed.vnnlib --to 2.0 -o packed.vnnlib.gz",
    "convert t.nnet --bare -o t.nnet",
    "convert m.onnx -o m.onnx",
    "convert m.onnx --property q.vnnlib -o query.onnx",
    f"property {BALL} --sample s.csv -o s.csv",
    f"property {BALL} --sample s.csv -o m.onnx",
    f"{TRAIN} --layers 2,1 -o c.onnx --checkpoint c.onnx",
    f"{TRAIN} --layers 2,1 -o c.onnx --checkpoint d.csv",
    f"{TRAIN} --layers 2,1 -o c.onnx --checkpoint c.png --plot c.png",
    f"{TRAIN} --layers 2,2 -o query.onnx --property q.vnnlib",
    f"{TRAIN} --network m.onnx -o m.onnx",
    f"{TRAIN} --layers 2,1 -o c.onnx --labels s.csv --checkpoint s.csv",
    f"{TRAIN} --network split.onnx -o c.onnx --plot weights.png",
    "verify q.vnnlib --network split.onnx --plot weights.png",
    "verify q.vnnlib --network m.onnx --proof q.vnnlib",
    "verify q.vnnlib --network m.onnx --proof c.png --plot c.png",
    "validate weights.png q.vnnlib --network m.onnx --plot weights.png",
    f"property {BALL} --sample s.csv --labels results.csv -o results.csv",
    f"certify {BALL} --samples s.csv --labels results.csv -o . --overwrite",
    "certify --network network.onnx --samples s.csv --radius -o . --overwrite",
    "property --network w.pt --model net.py:Net --lower 0 --upper 1 --label 0 -o net.py",
    "verify q.vnnlib --network w.pt --model net.py:Net --proof net.py",
    "convert w.pt --model net.py:Net -o class.onnx",
    "run listed/results.csv -o listed --overwrite",
    "audit tool bench -o linked",
    "reach q.vnnlib --network split.onnx --plot weights.png",
    "verify q.vnnlib --network X.pb --serialise-assignments .",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = mlp(random_layers([2, 3, 2], 0))
    for name in ("m.onnx", "X.pb", "network.onnx"):
        Path(name).write_bytes(proto.SerializeToString())
    vnnkit.convert(proto, "t.nnet")
    onnx.save(proto, "split.onnx", save_as_external_data=True, location="weights.png", size_threshold=0)
    Path("q.vnnlib").write_text(text_v1(2, 2, "(>= Y_0 -100)"))
    Path("packed.vnnlib.gz").write_bytes(gzip.compress(Path("q.vnnlib").read_bytes()))
    Path("results.csv").write_text("0\n")
    Path("s.csv").write_text("0.5,0.25\n")
    np.savetxt("d.csv", np.random.default_rng(0).random((20, 3)), delimiter=",")
    Path("link.onnx").symlink_to("m.onnx")
    Path("query.onnx").symlink_to("q.vnnlib")
    Path("hard.onnx").hardlink_to("m.onnx")
    Path("w.pt").write_bytes(b"weights")
    Path("net.py").write_text("class Net: ...\n")
    Path("class.onnx").symlink_to("net.py")
    write_benchmark(Path("bench"))
    (write_benchmark(Path("listed")) / "instances.csv").rename("listed/results.csv")
    write_text("tool/results.csv", "bench,onnx/net.onnx,vnnlib/p1.vnnlib,0,unsat,1\n")
    Path("linked").mkdir()
    Path("linked/audit.json").symlink_to("../tool/results.csv")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("command", CLASHES)
def test_a_clash_is_refused_and_nothing_changes(cli, folder, command):
    before = contents(folder)
    ended = cli(*command.split())
    assert ended.returncode == 2
    assert "[same-file]" in ended.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    ["convert bench -o bench", f"new benchmark . {BALL} --samples s.csv", "new tool .", "suite --export .", "acc -o ."],
)
def test_a_folder_that_has_files_is_not_filled(cli, folder, command):
    before = contents(folder)
    assert "choose a new or empty folder" in cli(*command.split()).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("target", ["model", "model.h5", "m.onnx/inside.onnx", "folder.onnx", "x" * 300 + ".onnx"])
def test_a_target_is_refused_before_the_work(folder, target):
    Path("folder.onnx").mkdir()
    steps = []
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.train("d.csv", [2, 1], target, progress=lambda *step: steps.append(step))
    assert refusal.value.findings[0].file == target
    assert not steps


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to("real")
    write_text(link, "new")
    assert link.is_symlink()
    assert real.read_text() == "new"
    assert stat.S_IMODE(real.stat().st_mode) == mode


def test_a_link_to_nothing_yet_is_followed(tmp_path):
    (tmp_path / "file").symlink_to("elsewhere/file")
    (tmp_path / "folder").symlink_to("elsewhere/folder")
    with pytest.raises(vnnkit.VnnkitError, match="also the output"):
        check_targets(tmp_path / "file", tmp_path / "elsewhere" / "file")
    write_text(tmp_path / "file", "one")
    with new_folder(tmp_path / "folder") as scratch:
        write_text(scratch / "inside", "two")
    assert (tmp_path / "elsewhere" / "file").read_text() == "one"
    assert (tmp_path / "elsewhere" / "folder" / "inside").read_text() == "two"


def test_an_earlier_output_is_replaced(cli, folder):
    for version in ("1.0", "2.0"):
        assert cli("convert", "q.vnnlib", "--network", "m.onnx", "--to", version, "-o", "out.vnnlib").returncode == 0
        assert vnnkit.read_query("out.vnnlib").version == version
