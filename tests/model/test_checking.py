import io
import tarfile

import numpy as np
import onnx
import pytest

import vnnkit
from support import BENCHMARKS, DATA, codes, mlp, model, needs_data, random_layers


def test_every_offending_node_is_reported_at_once():
    report = vnnkit.check(proto := model("A = Sin(X) B = Relu(A) C = Cos(B) Y = Sin(C)", (1, 2)))
    assert [(f.code, f.node) for f in report.findings] == [("operator", "A"), ("operator", "C"), ("operator", "Y")]
    assert not report.ok
    assert vnnkit.check(proto, profile="vnncomp").ok


def test_external_data_is_read_only_inside_the_models_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    onnx.save(
        mlp(random_layers([30, 30], 0)),
        path := tmp_path / "inner" / "m.onnx",
        save_as_external_data=True,
        location="w.bin",
    )
    assert vnnkit.check(path).ok
    (tmp_path / "inner" / "w.bin").rename(tmp_path / "w.bin")
    path.write_bytes(path.read_bytes().replace(b"w.bin", b"../w."))
    (tmp_path / "w.bin").rename(tmp_path / "w.")
    assert codes(vnnkit.check(path).findings) == ["external-data"]


def test_a_tar_archive_is_named(tmp_path):
    with tarfile.open(tmp_path / "m.onnx.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("m.onnx"), io.BytesIO())
    assert "tar archive" in vnnkit.check(tmp_path / "m.onnx").findings[0].message


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_model_gives_findings_and_no_crash(tmp_path, seed):
    data, random = bytearray(mlp(random_layers([2, 3, 1], 0)).SerializeToString()), np.random.default_rng(seed)
    data[random.integers(len(data))] = random.integers(256)
    (tmp_path / "m.onnx").write_bytes(data[: len(data) - seed % 2 * seed])
    report = vnnkit.check(tmp_path / "m.onnx")
    assert report.findings or report.subjects


def test_a_huge_declared_shape_is_refused():
    proto = model("Y = Relu(X)", (1, 2))
    for port in (proto.graph.input[0], proto.graph.output[0]):
        port.type.tensor_type.shape.dim[1].dim_value = 10**12
    assert codes(vnnkit.check(proto).findings) == ["limit"]


@pytest.mark.parametrize(
    "body",
    ["C = ConstantOfShape(S) Y = Add(X, C)", "C = Expand(X, S) Y = ReduceSum(C)", "C = Tile(X, S) Y = ReduceSum(C)"],
)
def test_a_huge_computed_shape_is_refused(body):
    proto = model(body, (1, 1), {"S": np.array([2, 2])})
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([10**6, 10**6]), "S"))
    assert codes(vnnkit.check(proto).findings)[-1] == "limit"


@needs_data
def test_published_models():
    assert codes(vnnkit.check(BENCHMARKS / "acc" / "onnx" / "NET_0_1.5_5.onnx").findings) == ["type-clash"]
    assert codes(vnnkit.check(DATA / "networks" / "lfs_pointer.onnx").findings) == ["lfs-pointer"]
    assert set(codes(vnnkit.check(DATA / "networks" / "vit.onnx").findings)) == {"operator"}
