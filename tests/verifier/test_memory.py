import numpy as np
import onnx
import pytest

import vnnkit
from support import as_json, mlp, process, text_v1


def test_a_model_too_large_for_the_limit_is_unknown_with_the_reason(tmp_path):
    onnx.save(mlp([(np.ones((2500, 2)), np.zeros(2500)), (np.ones((2500, 2500)), np.zeros(2500))]), tmp_path / "m.onnx")
    (tmp_path / "q.vnnlib").write_text(text_v1(2, 2500, "(<= Y_0 -1)"))
    words = ["verify", tmp_path / "q.vnnlib", "--network", tmp_path / "m.onnx"]
    limited = process(*words, "--memory", "0.1")
    assert limited.stdout == "unknown\n"
    assert "more than 0.1 GB" in limited.stderr
    assert process(*words).stdout == "unsat\n"
    (tmp_path / "instances.csv").write_text("m.onnx,q.vnnlib,60\n")
    [result] = vnnkit.run(tmp_path, tmp_path / "out", memory=0.1).results
    assert result.outcome.answer == "unknown"
    assert "more than 0.1 GB" in result.outcome.findings[-1].message
    with pytest.raises(vnnkit.VnnkitError, match="other files or options"):
        vnnkit.run(tmp_path, tmp_path / "out")


def test_certify_resumes_a_sample_that_lacked_memory_once_it_gets_more(tmp_path):
    onnx.save(mlp([(np.ones((2500, 2)), np.zeros(2500)), (np.ones((2500, 2500)), np.zeros(2500))]), tmp_path / "m.onnx")
    np.save(tmp_path / "samples.npy", np.ones((1, 2)))
    words = ["certify", "--network", tmp_path / "m.onnx", "--samples", tmp_path / "samples.npy", "-o", tmp_path / "out"]
    words += ["--epsilon", "0.001", "--deviation", "10", "--timeout", "120", "--json"]
    results = [as_json(process(*words, "--memory", memory))["rows"][0]["result"] for memory in (0.01, 4, 0.01)]
    assert results == ["undecided", "proved", "proved"]
