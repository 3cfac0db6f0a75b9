"""What tests share: small models, small queries, and the command line."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
BENCHMARKS = DATA / "benchmarks"
VNNKIT = str(Path(sys.executable).with_name("vnnkit"))
needs_data = pytest.mark.skipif(not DATA.exists(), reason="../shared is absent")


def model(body, shape, weights=None, opset=13, dtype=np.float32):
    """From the input X to the output Y, whose shape is inferred."""
    text = f'<ir_version: 8, opset_import: ["": {opset}]> net (float[1] X) => (float[1] Y) {{ {body} }}'
    nodes, kind = onnx.parser.parse_model(text).graph.node, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    arrays = {name: np.asarray(value) for name, value in (weights or {}).items()}
    stored = [
        numpy_helper.from_array(a.astype(dtype) if a.dtype.kind == "f" else a, name) for name, a in arrays.items()
    ]
    ports = [helper.make_tensor_value_info("X", kind, shape)], [onnx.ValueInfoProto(name="Y")]
    graph = helper.make_graph(nodes, "net", *ports, stored)
    proto = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("Y", kind, predict(proto, np.ones(shape)).shape))
    return proto


def random_layers(sizes, seed):
    random = np.random.default_rng(seed)
    drawn = [(random.normal(size=(b, a)) / a**0.5, random.normal(size=b) / 3) for a, b in pairwise(sizes)]
    return [(weights.astype(np.float32), bias.astype(np.float32)) for weights, bias in drawn]


def mlp(layers, activation="Relu", dtype=np.float32):
    body, weights, last = "", {}, "X"
    for at, (matrix, bias) in enumerate(layers):
        weights |= {f"W{at}": matrix, f"B{at}": bias}
        is_last = at == len(layers) - 1
        body += f"{'Y' if is_last else f'Z{at}'} = Gemm<transB=1>({last}, W{at}, B{at}) "
        body += f"A{at} = {activation}(Z{at}) " * (not is_last)
        last = f"A{at}"
    return model(body, (1, layers[0][0].shape[1]), weights, dtype=dtype)


def runtime(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    [port] = session.get_inputs()
    dtype = {"tensor(double)": np.float64, "tensor(float16)": np.float16}.get(port.type, np.float32)
    return lambda x: session.run(None, {port.name: np.reshape(x, port.shape).astype(dtype)})[0]


def predict(proto, x):
    return runtime(proto)(x)


def text_v1(inputs, outputs, *assertions, box=(-1, 1)):
    lines = [
        f"(declare-const {name}_{i} Real)" for name, count in (("X", inputs), ("Y", outputs)) for i in range(count)
    ]
    bounds = [f"({r} X_{i} {limit})" for i in range(inputs) for r, limit in zip((">=", "<="), box, strict=False)]
    return "\n".join([*lines, *(f"(assert {each})" for each in (*bounds, *assertions)), ""])


def write_benchmark(folder, thresholds=(0.5, 2.0), timeout=20):
    """The identity on [-1, 1], so a threshold of at most 1 is `sat`."""
    (folder / "onnx").mkdir(parents=True)
    (folder / "vnnlib").mkdir()
    onnx.save(mlp([(np.ones((1, 1)), np.zeros(1))]), folder / "onnx" / "net.onnx")
    for at, threshold in enumerate(thresholds):
        (folder / "vnnlib" / f"p{at}.vnnlib").write_text(text_v1(1, 1, f"(>= Y_0 {threshold})"))
    rows = (f"onnx/net.onnx,vnnlib/p{at}.vnnlib,{timeout}\n" for at in range(len(thresholds)))
    (folder / "instances.csv").write_text("".join(rows))
    return folder


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{body}\n")
    path.chmod(0o755)
    return path


def process(*words, **options):
    return subprocess.run([VNNKIT, *map(str, words)], capture_output=True, text=True, check=False, **options)


def codes(findings):
    return [finding.code for finding in findings]


def as_json(ended):
    return json.loads(ended.stdout)
