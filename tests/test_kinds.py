"""One classifier says what a path is, and a neighbouring format is refused by name."""

import gzip

import pytest

import vnnkit
from support import codes, text_v1, write_benchmark
from vnnkit.kinds import Kind, kind_of, model_format

MARABOU = "// property 3\r\nx0 >= -0.30353115613746867\r\nx0 <= -0.29\r\n+y0 -y1 <= 0\r\n"


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("q.vnnlib", "", Kind.QUERY),
        ("q.txt", text_v1(1, 1), Kind.QUERY),
        ("property", "\ufeff; a comment\n" + text_v1(1, 1), Kind.QUERY),
        ("property.gz", text_v1(1, 1), Kind.QUERY),
        ("property", MARABOU, Kind.QUERY),
        ("NET.ONNX.gz", "(", Kind.MODEL),
        ("net.nnet", "// a comment", Kind.MODEL),
        ("net.tflite", "", Kind.MODEL),
        ("instances.csv", "", Kind.BENCHMARK),
    ],
)
def test_files(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    assert kind_of(tmp_path / name) is kind_of(tmp_path / name.removesuffix(".gz")) is kind


def test_folders(tmp_path):
    write_benchmark(tmp_path / "all" / "one")
    for path in ("saved/saved_model.pb", "tool/scripts/run_instance.sh", "other/notes.txt"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    kinds = [kind_of(tmp_path / name) for name in ("all/one", "all", "saved", "tool", "other")]
    assert kinds == [Kind.BENCHMARK, Kind.BENCHMARKS, Kind.MODEL, Kind.TOOL, Kind.FOLDER]
    assert model_format(tmp_path / "saved") == "tensorflow"


@pytest.mark.parametrize(
    ("text", "named"), [(MARABOU, "Marabou"), ("y0 >= 1", "Marabou"), ("from dnnv.properties import *\n", "DNNV")]
)
def test_a_neighbours_property_gets_one_message(tmp_path, text, named):
    (tmp_path / "p.txt").write_text(text)
    with pytest.raises(vnnkit.VnnkitError, match=named) as refusal:
        vnnkit.read_query(tmp_path / "p.txt")
    assert codes(refusal.value.findings) == codes(vnnkit.check(tmp_path / "p.txt").findings) == ["other-format"]
