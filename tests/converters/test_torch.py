import io
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import vnnkit
from operator_cases import ALL, TABLE, build, normal
from support import codes, predict


class Calling(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.5, 0.4, 0.3]).view(1, 3, 1, 1))
        self.stem, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Linear(4, 2)
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(), nn.Dropout())

    def forward(self, x):
        x = torch.relu(self.stem((x - self.mean) / (self.mean + 0.1)))
        return self.head(nn.functional.adaptive_avg_pool2d(x + self.block(x), 1).view(x.size(0), -1))


def cnn():
    front = [nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(3, 4, 2, padding="same"), nn.BatchNorm2d(4), nn.PReLU(4)]
    return nn.Sequential(
        *front, nn.MaxPool2d(2), nn.AvgPool2d(2, padding=1), nn.Flatten(), nn.Dropout(), nn.Linear(36, 2)
    )


IMAGE = (1, 3, 8, 8)
NETWORKS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2)), (1, 5)),
    "cnn": (cnn, IMAGE),
    "resnet": (ResNet, IMAGE),
}
OPERATORS = {
    "Add": lambda: Calling(lambda x: x + x.relu()),
    "Sub": lambda: Calling(lambda x: x - x.tanh()),
    "MatMul": lambda: nn.Linear(8, 3),
    "Gemm": lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 3)),
    "Concat": lambda: Calling(lambda x: torch.cat([x, x.relu()], 1)),
    "Relu": nn.ReLU,
    "Elu": lambda: nn.ELU(0.5),
    "Celu": lambda: nn.CELU(2.0),
    "LeakyRelu": lambda: nn.LeakyReLU(0.2),
    "Sigmoid": nn.Sigmoid,
    "Tanh": nn.Tanh,
    "Softmax": lambda: nn.Softmax(1),
    "Conv": lambda: nn.Conv2d(3, 6, 3, 2, 1, groups=3, padding_mode="reflect"),
    "AveragePool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "MaxPool": lambda: nn.MaxPool2d(3, 2, 1),
    "BatchNormalization": lambda: nn.BatchNorm2d(3),
    "LRN": lambda: nn.LocalResponseNorm(3, 0.3, 0.6, 2.0),
    "Dropout": lambda: nn.Sequential(nn.Dropout(), nn.ReLU()),
    "Flatten": nn.Flatten,
    "Reshape": lambda: nn.Unflatten(2, (2, 4)),
    "Unsqueeze": lambda: Calling(lambda x: x.unsqueeze(2)),
}


def trained(make):
    torch.manual_seed(0)
    module = make()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and name != "mean":
            tensor.copy_(torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor) / 2)
    return module


def assert_same(proto, module, shape):
    onnx.checker.check_model(proto, full_check=True)
    assert vnnkit.check(proto).findings == []
    x = normal(*shape).astype(np.float32)
    np.testing.assert_allclose(
        predict(proto, x), module.eval()(torch.tensor(x)).detach().numpy(), rtol=1e-4, atol=1e-4, strict=True
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator(name):
    assert_same(proto := vnnkit.convert(module := trained(OPERATORS[name]), input_shape=IMAGE).proto, module, IMAGE)
    assert {"Dropout": "Relu", "Unsqueeze": "Reshape"}.get(name, name) in [node.op_type for node in proto.graph.node]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["live", "pickle", "script", "trace", "pt2"])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_in_each_form(tmp_path, name, form):
    module, shape = trained(NETWORKS[name][0]), NETWORKS[name][1]
    source, x, options = tmp_path / ("m.pt2" if form == "pt2" else "m.pt"), torch.zeros(2, *shape[1:]), {}
    if form == "pickle":
        torch.save(module, source)
        options["trust"] = name == "resnet"
    elif form == "pt2":
        torch.export.save(torch.export.export(module, (x[: 1 if name == "resnet" else 2],)), source)
    elif form != "live":
        (torch.jit.script(module) if form == "script" else torch.jit.trace(module.eval(), x)).save(source)
    if name != "mlp" and form in ("live", "pickle", "script"):
        with pytest.raises(vnnkit.VnnkitError, match="cannot be inferred"):
            vnnkit.convert(module if form == "live" else source, **options)
        options["input_shape"] = shape
    before = {key: value.clone() for key, value in module.state_dict().items()}
    proto = vnnkit.convert(module if form == "live" else source, **options).proto
    assert module.training == (form != "trace")
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert_same(proto, module, shape)


def test_a_state_dict_needs_its_class(tmp_path, cli):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nclass Net(nn.Linear):\n    def __init__(self): super().__init__(3, 2)\n"
    )
    torch.save({"epoch": 3, "state_dict": (module := nn.Linear(3, 2)).state_dict()}, tmp_path / "m.pth")
    words = ["convert", tmp_path / "m.pth", "-o", tmp_path / "m.onnx"]
    assert "--model" in cli(*words).stderr
    assert cli(*words, "--model", f"{tmp_path / 'net.py'}:Net").returncode == 0
    assert_same(onnx.load(tmp_path / "m.onnx"), module, (1, 3))


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_no_code_runs_without_trust(tmp_path, name):
    torch.save(Payload(tmp_path / "ran"), tmp_path / "m.pt")
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.zeros(1, 2),)), stream := io.BytesIO())
    with zipfile.ZipFile(stream) as clean, zipfile.ZipFile(tmp_path / "m.pt2", "w") as changed:
        for member in clean.namelist():
            changed.writestr(member, (tmp_path / "m.pt").read_bytes() if member.endswith(".pt") else clean.read(member))
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert(tmp_path / name)
    assert (codes(refusal.value.findings), (tmp_path / "ran").exists()) == (["untrusted"], False)


class Saving(nn.Linear):
    """Logs its input to a file."""

    def __init__(self, path):
        super().__init__(2, 2)
        self.path = str(path)

    def forward(self, x):
        if x.dim() == 2:
            torch.save(x, self.path)
        return nn.functional.linear(x, self.weight, self.bias)


class Restoring(nn.Linear):
    def __init__(self, path):
        super().__init__(2, 2)
        self.path = str(path)

    @torch.jit.export
    def __getstate__(self):
        return self.path, self.weight, self.bias, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[str, torch.Tensor, torch.Tensor, bool]):
        torch.save(state[1], state[0])
        self.path, self.weight, self.bias, self.training = state


def log_output(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
    torch.save(output, module.path)


def hooked(path):
    module = nn.Linear(2, 2)
    module.path = str(path)
    module.register_forward_hook(log_output)
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [Saving, lambda path: nn.Sequential(Saving(path)), Restoring, hooked])
def test_torchscript_that_writes_a_file_needs_trust(tmp_path, make):
    torch.jit.script(make(tmp_path / "log")).save(tmp_path / "m.pt")
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert(tmp_path / "m.pt")
    assert (codes(refusal.value.findings), (tmp_path / "log").exists()) == (["untrusted"], False)


def test_an_exported_program_that_prints_needs_trust(tmp_path):
    module = Calling(lambda x: (torch.ops.aten._print("called"), 2 * x)[1])
    torch.export.save(torch.export.export(module, (torch.zeros(1, 2),)), tmp_path / "m.pt2")
    with pytest.raises(vnnkit.VnnkitError, match=r"would run `torch\.ops\.aten\._print"):
        vnnkit.convert(tmp_path / "m.pt2")


def attention():
    return Calling(lambda x, layer: layer(x, x, x)[0], nn.MultiheadAttention(4, 2, batch_first=True))


@pytest.mark.parametrize(
    "make", [attention, lambda: nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)]
)
def test_stock_attention_exports_in_silence(make, capfd):
    module, x = trained(make), normal(1, 3, 4).astype(np.float32)
    proto = vnnkit.convert(module, input_shape=x.shape, profile="vnncomp").proto
    assert vnnkit.check(proto, profile="vnncomp").ok
    np.testing.assert_allclose(predict(proto, x), module.eval()(torch.tensor(x)).detach(), rtol=1e-4, atol=1e-5)
    assert capfd.readouterr().out == ""


def test_attention_alone_has_three_inputs():
    model = vnnkit.load_network(nn.MultiheadAttention(4, 2, batch_first=True), input_shape=(1, 3, 4), output_tensor=0)
    assert ([port.name for port in model.inputs], len(model.outputs)) == (["X0", "X1", "X2"], 1)


def test_conversion_goes_on_without_the_torchscript_exporter(monkeypatch, capfd):
    export = torch.onnx.export

    def only_the_new_one(*arguments, dynamo, **options):
        if not dynamo:
            raise NotImplementedError
        return export(*arguments, dynamo=dynamo, **options)

    monkeypatch.setattr(torch.onnx, "export", only_the_new_one)
    proto = vnnkit.convert(module := trained(ResNet), input_shape=IMAGE).proto
    assert_same(proto, module, IMAGE)
    assert b"test_torch" not in proto.SerializeToString()
    assert capfd.readouterr().out == ""


def test_an_operator_that_only_the_new_exporter_has(capfd):
    module = nn.Upsample((3, 11), mode="nearest-exact")
    assert_same(vnnkit.convert(module, input_shape=IMAGE).proto, module, IMAGE)
    assert capfd.readouterr().out == ""


def test_a_live_module_takes_its_input_shape_from_the_query():
    module = trained(cnn)
    x = normal(*IMAGE).astype(np.float32)
    y = module.eval()(torch.tensor(x)).detach().numpy()
    space = vnnkit.Property(IMAGE, (1, 2))
    near = space.x.between(x - 1e-4, x + 1e-4)
    holds, fails = (space.query(assume=near, ensure=space.y.on_top(int(k))) for k in (y.argmax(), y.argmin()))
    assert vnnkit.check(holds, networks=module).ok
    assert vnnkit.verify(holds, module).answer == "unsat"
    assert vnnkit.validate(vnnkit.verify(fails, module).witness, fails, module).verdict == "valid"
    assert vnnkit.verify(vnnkit.make_property(vnnkit.Ball(1e-4), x[0], network=module), module).answer == "unsat"


@pytest.mark.parametrize(
    ("module", "named"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.GELU()), "Gelu"),
        (Calling(lambda x: -x if x.sum() == 12345 else x + 1), "__bool__"),
    ],
)
def test_what_cannot_be_kept_is_named(module, named):
    with pytest.raises(vnnkit.VnnkitError, match=named):
        vnnkit.convert(module, input_shape=(1, 2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TABLE)
def test_each_operator_goes_back_to_pytorch(tmp_path, name):
    vnnkit.convert(source := build(name), tmp_path / "m.pt")
    x = normal(*ALL[name][1]).astype(np.float32)
    found = torch.load(tmp_path / "m.pt", weights_only=False)(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(found, predict(source, x), rtol=1e-4, atol=1e-4, strict=True)
