"""The page in headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each view."""

import http.client
import os
import random
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import vnnkit
from support import BENCHMARKS, ROOT, VNNKIT, mlp, model, needs_data, predict, random_layers, text_v1
from vnnkit.training.acc import LOWER, UPPER, control_law

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NET0, BOUNDS = ROOT / "examples/acc/onnx/Net0.onnx", ROOT / "examples/acc/vnnlib/OutBounds.vnnlib"
PATIENCE = 180_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([VNNKIT, "studio", "--no-browser"], cwd=folder, stdout=subprocess.PIPE, stderr=log)
    with process:
        yield process
        process.terminate()
    assert "Traceback" not in (text := (folder / "log").read_text()), text


@pytest.fixture(scope="module")
def address(server):
    return server.stdout.readline().decode().strip()


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_context(
            viewport={"width": 1280, "height": 800}, reduced_motion="reduce"
        )
        context.set_default_timeout(PATIENCE)
        yield context


@pytest.fixture
def new_tab(browser, address):
    strays, pages = [], []

    def open_tab():
        pages.append(page := browser.new_page())
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or strays.append(r.url))
        page.on("pageerror", strays.append)
        page.goto(address)
        page.wait_for_function("window.did_handshake")
        return Studio(page)

    yield open_tab
    for page in pages:
        page.close()
    assert strays == []


@pytest.fixture
def studio(new_tab):
    """With a new document."""
    tab = new_tab()
    tab.change(lambda: tab.press("New"))
    return tab


class Studio:
    def __init__(self, page):
        self.page, self.canvas, self.editor = page, page.locator(".canvas"), page.locator(".cm-content")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def show(self, panel, editor=None):
        self.page.get_by_role("tab", name=panel).click()
        if editor:
            self.press(editor)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def enter(self, label, text):
        self.field(label).fill(str(text))
        self.field(label).press("Enter")

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option).first.click()
        expect(self.page.get_by_role("listbox")).to_have_count(0)

    def tick(self, on):
        checkbox = self.page.get_by_role("checkbox")
        if checkbox.is_checked() != on:
            checkbox.click()
        expect(checkbox).to_be_checked(checked=on)

    def box(self, label):
        return self.page.locator(f'.box[data-label="{label}"]')

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def lacks(self, text):
        expect(self.page.get_by_text(text)).to_have_count(0)

    def change(self, action):
        """Waits until the page shows another revision."""
        revision = self.page.locator(".studio").get_attribute("data-revision")
        action()
        expect(self.page.locator(".studio")).not_to_have_attribute("data-revision", revision)

    def closed(self):
        expect(self.page.get_by_role("dialog")).to_have_count(0)

    def open(self, *paths):
        for path in paths:
            self.press("Open")
            self.enter("Path", path)
            self.closed()

    def save(self, path, kind=None, version=None, refusal=None):
        self.press("Save")
        if kind:
            self.choose("As", kind)
        if version:
            self.choose("VNN-LIB version", version)
        self.enter("Name or path", path)
        if refusal:
            expect(self.page.get_by_role("dialog")).to_contain_text(refusal)
            self.page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
        self.closed()
        return path

    def picture(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(900)
            self.page.screenshot(path=Path(folder, f"{name}.png"))


@pytest.fixture
def data(tmp_path):
    inputs = np.random.default_rng(0).uniform(LOWER, UPPER, (2000, 3))
    np.savetxt(tmp_path / "acc.csv", np.column_stack([inputs, control_law(inputs, 1.5, 5)]), delimiter=",")
    return tmp_path / "acc.csv"


def test_the_network_that_is_saved_is_the_one_that_is_shown(studio, tmp_path):
    page = studio.page
    studio.open(NET0, BOUNDS)
    studio.box("Relu 1").click()
    studio.press("Gemm")
    expect(page.locator(".box.untrained")).to_have_count(2)
    studio.picture("layer")
    page.keyboard.press("Delete")
    expect(page.locator(".box.chosen")).to_contain_text("Relu 1")
    expect(page.locator(".box.untrained")).to_have_count(0)
    studio.press("Save")
    page.get_by_role("checkbox").click()
    studio.enter("Name or path", first := tmp_path / "first.onnx")
    studio.closed()
    assert onnx.load(first) == onnx.load(NET0)

    # A misfit is marked, and a file that cannot be opened costs nothing.
    studio.press("Reshape")
    studio.enter("shape", "1, 7")
    expect(studio.box("Reshape 1")).to_contain_text("does not fit")
    studio.picture("misfit")
    studio.save(tmp_path / "misfit.onnx", refusal="Mend Reshape 1 first")
    constant = model("Y = Constant<value = float[1] {1}>()", (1,))
    del constant.graph.input[:]
    onnx.save(constant, tmp_path / "constant.onnx")
    studio.press("Open")
    studio.enter("Path", tmp_path / "constant.onnx")
    studio.sees("has no input")
    studio.picture("open")
    expect(studio.box("Reshape 1")).to_be_visible()

    # Another model, with names that look like markup, leaves the property over.
    proto, name = model("A = Mul(X, C) R = Relu(A) Y = Add(R, C)", (1, 2), {"C": [2.0, -3.0]}), "<img src=x>{{a}}"
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = name
    onnx.save(proto, tmp_path / "<b>.onnx")
    studio.enter("Path", tmp_path / "<b>.onnx")
    studio.closed()
    studio.sees("for another network")
    studio.box("Mul 1").click()
    studio.sees(name)
    expect(page.locator("img[src=x], b")).to_have_count(0)
    studio.press("Rewrite this layer")
    studio.lacks("not in the table")
    page.locator(".box", has_text="output").click()
    studio.change(lambda: studio.choose("with", "Input X"))
    studio.picture("residual")
    studio.press("Save")
    expect(studio.field("Name or path")).to_have_value("")
    expect(page.get_by_role("checkbox")).not_to_be_checked()
    studio.enter("Name or path", first)
    studio.sees("exists")
    studio.picture("save")
    studio.enter("Name or path", tmp_path / "second")
    studio.closed()
    assert predict(onnx.load(tmp_path / "second.onnx"), [1, 1]).tolist() == [[3, 1]]
    studio.show("Property", "Box")
    studio.picture("leftover")
    studio.save(tmp_path / "first")
    assert ((tmp_path / "first.vnnlib").read_bytes(), onnx.load(first)) == (BOUNDS.read_bytes(), onnx.load(NET0))
    studio.press("Clear the property")
    studio.lacks("for another network")
    studio.canvas.click(position={"x": 5, "y": 600})
    expect(page.locator(".box.chosen")).to_have_count(0)


def test_fields_show_the_property_that_is_saved(studio, tmp_path):
    page, highest = studio.page, studio.field("highest Y_0")
    studio.open(NET0, BOUNDS)
    studio.show("Property", "Box")
    for revert in (lambda: page.keyboard.press("Control+z"), lambda: studio.open(BOUNDS)):
        studio.change(lambda: studio.enter("highest Y_0", 5))
        revert()
        expect(highest).to_have_value("1")
    studio.field("lowest X_0").fill("2/255")
    studio.change(lambda: page.keyboard.press("Tab"))
    expect(studio.field("highest X_0")).to_be_focused()
    studio.enter("highest Y_0", "0,5")
    studio.sees("as in 0.5")
    studio.picture("box")
    studio.save(tmp_path / "refused.vnnlib", refusal="Mend “highest Y_0” first")
    studio.enter("highest Y_0", "0.5")
    studio.lacks("as in 0.5")
    benchmarks = [studio.save(tmp_path / "one", "A benchmark folder", "1.0")]
    studio.press("Polyhedral")
    studio.field("It must hold that").fill("Y_0 < ")
    studio.enter("For inputs in the box with", "X_2 <= 1.5*-X_1")
    expect(studio.canvas).to_contain_text("1.5*X_1 + X_2 <= 0")
    expect(studio.field("It must hold that")).to_have_value("Y_0 < ")
    studio.picture("polyhedral")
    studio.change(lambda: studio.press("Discard"))
    studio.save(tmp_path / "unreadable", "A benchmark folder", "1.0", refusal="version 2.0")
    benchmarks.append(studio.save(tmp_path / "two", "A benchmark folder"))
    assert vnnkit.check(*benchmarks).findings == []
    below, above = vnnkit.read_query(benchmarks[1] / "vnnlib" / "property.vnnlib").linear_form()
    assert (below.lower[0], sorted(below.rhs), sorted(above.rhs)) == (2 / 255, [-3, 0], [-0.5, 0])
    studio.press("The text states the safe region")
    expect(studio.canvas).to_contain_text("or Y_0 > 0.5")


def test_a_notice_covers_no_panel_and_takes_no_click(studio, tmp_path):
    """One that slid under the pointer, between the press and the release, would swallow the click."""
    page = studio.page
    studio.open(NET0)
    # The notice stands still, and stays.
    page.add_style_tag(content=".q-notification { transition: none !important }")
    page.evaluate("() => { const show = Quasar.Notify.create; Quasar.Notify.create = n => show({...n, timeout: 0}) }")
    studio.save(tmp_path / f"{'long' * 50}.onnx")
    studio.sees("Saved")
    studio.picture("notice")
    studio.box("Relu 1").click()
    expect(page.locator(".box.chosen")).to_have_count(1)
    notice, canvas = page.locator(".q-notification").bounding_box(), studio.canvas.bounding_box()
    assert canvas["x"] <= notice["x"]
    assert notice["x"] + notice["width"] <= canvas["x"] + canvas["width"]
    page.mouse.click(notice["x"] + notice["width"] / 2, notice["y"] + notice["height"] / 2)
    expect(page.locator(".box.chosen")).to_have_count(0)


def test_two_tabs_edit_one_text(studio, new_tab, tmp_path):
    original = ("; 🚗\n" + text_v1(3, 1, "(>= Y_0 2)")).replace("\n", "\r\n").encode()
    (tmp_path / "q.vnnlib").write_bytes(original)
    studio.open(NET0, tmp_path / "q.vnnlib")
    studio.show("Property", "Text")
    expect(studio.editor).to_contain_text("(>= Y_0 2)")
    other, chance, typed = new_tab(), random.Random(0), ["", ""]
    expect(other.editor).to_contain_text("(>= Y_0 2)")
    studio.editor.press("Control+Home")
    studio.editor.press("End")
    other.editor.press("Control+End")
    for _ in range(12):
        place, key = chance.randrange(2), chance.choice(";;é")
        (studio, other)[place].page.keyboard.insert_text(key := key if typed[place] else ";")
        typed[place] += key
    expected = original.replace("🚗".encode(), f"🚗{typed[0]}".encode()) + typed[1].encode()
    for tab in (studio, other):
        expect(tab.editor.locator(".cm-line")).to_have_text(expected.decode().split("\r\n"))
    paste = f"\n; {'a' * 1_200_000}\n(assert (Y_0 <= 3))"
    other.page.wait_for_timeout(1100)  # Keys without a pause are undone together.
    other.editor.evaluate(
        """(editor, text) => {
            const clipboardData = new DataTransfer();
            clipboardData.setData("text/plain", text);
            editor.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
        }""",
        paste,
    )
    studio.sees("(<= Y_0 3)")
    studio.picture("text")
    assert studio.save(tmp_path / "long.vnnlib").read_bytes() == expected + paste.replace("\n", "\r\n").encode()
    other.editor.press("Control+z")
    studio.lacks("(<= Y_0 3)")
    assert other.save(tmp_path / "short.vnnlib").read_bytes() == expected
    other.press("Box")
    other.enter("highest Y_0", 7)
    expect(studio.editor).to_contain_text("(>= Y_0 7.0)")
    studio.press("Undo")
    expect(other.field("highest Y_0")).to_have_value("2")


def test_a_network_is_built_trained_and_proved_and_no_verdict_outlives_its_property(studio, data, tmp_path):
    page = studio.page
    for count, size in enumerate((20, 10, 1), 1):
        studio.press("Gemm")
        expect(page.locator(".panel .title")).to_have_text(f"Gemm {count}")
        studio.enter("outputs", size)
        expect(studio.box(f"Gemm {count}")).to_contain_text(re.compile(rf"1 × {size}(?!\d)"))
        studio.change(lambda: studio.press("Relu"))
    studio.change(lambda: studio.press("Undo"))
    studio.show("Property", "Box")
    for place, (low, high) in enumerate(zip(LOWER, UPPER, strict=True)):
        studio.enter(f"lowest X_{place}", low)
        studio.enter(f"highest X_{place}", high)
    studio.show("Verify")
    studio.press("Verify the property")
    studio.sees("says nothing about the outputs")
    studio.show("Property")
    studio.enter("highest Y_0", 9)
    page.reload()
    expect(studio.field("highest Y_0")).to_have_value("9")

    studio.show("Train")
    (tmp_path / "bad.csv").write_text("1,2,3,4\n1,2,x,4\n")
    studio.enter("Data (CSV, .npz or IDX)", tmp_path / "bad.csv")
    studio.enter("Epochs", "2.5")
    studio.press("Start training")
    studio.sees("“Epochs” must be a whole number")
    studio.enter("Epochs", 15)
    studio.press("Start training")
    studio.sees("bad.csv, line 2")
    studio.enter("Data (CSV, .npz or IDX)", data)
    studio.tick(True)
    studio.press("Start training")
    studio.sees("The property is proved.")
    studio.picture("train")
    assert float(re.search(r"error (\S+)\.", page.get_by_text("Trained: test").inner_text())[1]) < 0.2
    expect(page.locator(".box.untrained")).to_have_count(0)
    studio.tick(False)
    studio.show("Verify")
    studio.press("Verify the property")
    studio.sees("The property holds")
    studio.picture("holds")
    files = studio.save(tmp_path / "net", "ONNX, with the property").with_suffix(".vnnlib"), tmp_path / "net.onnx"
    assert vnnkit.compare_models(files[1], studio.save(tmp_path / "net.pt")).ok
    assert vnnkit.check(studio.save(tmp_path / "benchmark", "A benchmark folder")).findings == []

    studio.show("Property")
    studio.change(lambda: studio.enter("highest Y_0", 0))
    studio.show("Train")
    studio.sees("Start training")
    studio.lacks("The property is proved.")
    studio.show("Verify")
    studio.sees("Verify the property")
    studio.lacks("The property holds")
    studio.press("Verify the property")
    studio.press("Save the witness")
    studio.enter("Name or path", tmp_path / "witness.txt")
    studio.closed()
    assert (
        vnnkit.validate(tmp_path / "witness.txt", studio.save(tmp_path / "tight.vnnlib"), files[1]).verdict == "valid"
    )
    studio.press("Reachable set")
    studio.sees("This is a projection")
    plot = page.get_by_role("img", name="Reachable")
    before = plot.get_attribute("src")
    studio.choose("Horizontal axis", "X_1")
    expect(plot).not_to_have_attribute("src", before)
    studio.picture("verify")


def test_each_sample_has_its_own_class_and_an_image_witness_says_which_won(studio, tmp_path):
    """The class is the brighter half of the image."""
    halves = np.repeat(np.eye(2), 18, axis=0) / 18
    onnx.save(model("F = Flatten(X) Y = MatMul(F, W)", (1, 1, 6, 6), {"W": halves}), tmp_path / "m.onnx")
    for label in (0, 1):
        np.save(tmp_path / f"{label}.npy", 18 * halves[:, label].reshape(6, 6))
    studio.press("Open")
    with studio.page.expect_file_chooser() as chooser:
        studio.press("Choose a file")
    chooser.value.set_files(tmp_path / "m.onnx")
    studio.closed()
    studio.show("Property", "Class")
    for label in (0, 1):
        studio.enter("Sample (.npy or CSV)", tmp_path / f"{label}.npy")
        studio.press("Use this ball")
        expect(studio.canvas).to_contain_text(f"class {label} stays on top")
    studio.press("Largest safe radius")
    studio.sees(re.compile(r"Proved safe up to the radius 0\.4\d*\. Violated at 0\.5.*"))
    studio.picture("class")
    studio.show("Verify")
    studio.press("Verify the property")
    studio.press("Save a certificate")
    studio.enter("Name or path", tmp_path / "proof")
    studio.closed()
    query = studio.save(tmp_path / "q.vnnlib")
    assert vnnkit.validate(tmp_path / "proof.vnncert", query, tmp_path / "m.onnx").verdict == "valid"
    studio.show("Property")
    studio.choose("Norm", "L2")
    studio.enter("Radius", 5)
    studio.change(lambda: studio.press("Use this ball"))
    studio.show("Verify")
    studio.press("Verify the property")
    studio.sees(re.compile("Class 0 (wins|ties)"))
    expect(studio.page.get_by_role("img", name="Witness")).to_be_visible()
    studio.picture("image")


def test_a_job_overwrites_no_edit_and_a_cancelled_one_stops_computing(studio, server, data, tmp_path):
    os.mkfifo(pipe := tmp_path / "slow.csv")
    studio.open(NET0)
    studio.show("Train")
    studio.enter("Data (CSV, .npz or IDX)", pipe)
    studio.enter("Epochs", 1)
    studio.tick(False)
    studio.press("Start training")
    studio.press("Tanh")
    expect(studio.box("Tanh 1")).to_be_visible()
    pipe.write_bytes(data.read_bytes())
    studio.sees("has changed meanwhile")
    studio.picture("late")
    expect(studio.box("Tanh 1")).to_be_visible()
    studio.press("Use the result")
    expect(studio.box("Tanh 1")).to_have_count(0)
    vnnkit.convert(NET0, tmp_path / "converted.pt")
    studio.open(tmp_path / "converted.pt")
    expect(studio.page.locator(".name")).to_have_text("converted")

    onnx.save(mlp(random_layers((60, 200, 200, 200, 1), 0)), tmp_path / "m.onnx")
    (tmp_path / "q.vnnlib").write_text(text_v1(60, 1, "(>= Y_0 6)"))
    studio.open(tmp_path / "m.onnx", tmp_path / "q.vnnlib")
    studio.show("Verify")
    studio.press("Verify the property")
    studio.show("Property", "Box")
    expect(studio.field("highest Y_0")).to_have_value("6")
    studio.picture("running")
    [worker] = [each for each in psutil.Process(server.pid).children() if "worker_process" in " ".join(each.cmdline())]
    studio.press("Cancel")
    studio.sees("Cancelled.")
    worker.wait(PATIENCE / 1000)
    assert not worker.is_running()


@needs_data
def test_the_view_fits_what_is_opened_and_follows_a_new_layer(studio):
    folder = BENCHMARKS / "cifar10_resnet"
    studio.canvas.hover()
    studio.page.mouse.down()
    studio.page.mouse.move(1270, 790)
    studio.page.mouse.up()
    studio.open(folder / "onnx/resnet_2b.onnx", folder / "vnnlib/prop_0_eps_0.008.vnnlib")
    expect(studio.canvas).to_contain_text("a box on 3,072 inputs")
    for box in (studio.box("Conv 1"), studio.box("Gemm 2")):
        expect(box).to_be_in_viewport(ratio=0.99)
    studio.show("Property", "Box")
    expect(studio.field("lowest all 3,072 inputs")).to_have_attribute("placeholder", "various")
    studio.picture("large")
    studio.box("Conv 1").hover()
    for _ in range(6):
        studio.page.mouse.wheel(0, -100)
    expect(studio.box("Gemm 2")).not_to_be_in_viewport()
    studio.press("Sigmoid")
    expect(studio.box("Sigmoid 1")).to_be_in_viewport(ratio=0.99)
    studio.press("New")
    expect(studio.box("Input X")).to_be_in_viewport(ratio=0.99)


def test_no_pickle_is_trusted(tmp_path):
    import torch

    torch.save(np.random.default_rng(0), tmp_path / "m.pt")
    ended = subprocess.run(
        [VNNKIT, "studio", "--no-browser", tmp_path / "m.pt"], capture_output=True, text=True, check=False, timeout=120
    )
    assert (ended.returncode, "untrusted" in ended.stderr) == (2, True)


def test_the_guards(address):
    parts = urlsplit(address)

    def status(path, **headers):
        connection = http.client.HTTPConnection(parts.netloc)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    own = f"/?{parts.query}"
    assert (parts.hostname, status(own)) == ("127.0.0.1", 200)
    assert [
        status("/"),
        status("/?token=guess"),
        status(own, Host="example.test"),
        status(own, Origin="http://example.test"),
    ] == [403] * 4
    assert status("/_nicegui_ws/socket.io/?EIO=4&transport=websocket", **upgrade) == 403
