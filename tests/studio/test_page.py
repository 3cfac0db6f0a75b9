"""The page in headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each view."""

import http.client
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

import vnnkit
from operator_cases import normal
from support import BENCHMARKS, DATA, VNNKIT, mlp, model, needs_data, random_layers, text_v1
from vnnkit.training.acc import LOWER, UPPER, control_law

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
expect.set_options(timeout=60_000)


@contextmanager
def studio(folder, *files):
    with subprocess.Popen(
        [VNNKIT, "studio", "--no-browser", *files],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
            assert "Traceback" not in (log := server.communicate(timeout=30)[1]), log


@pytest.fixture
def page():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page, strays = (
            playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1360, "height": 800}),
            [],
        )
        page.on(
            "request",
            lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or strays.append(request.url),
        )
        page.on("pageerror", strays.append)
        yield page
        assert strays == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def enter(page, label, text):
    field = page.get_by_label(label, exact=True)
    field.fill(str(text))
    field.press("Enter")


def canvas(page):
    return page.locator(".canvas")


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(900)
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_the_papers_demonstration(page, tmp_path):
    inputs = np.random.default_rng(0).uniform(LOWER, UPPER, (3000, 3))
    np.savetxt(tmp_path / "acc.csv", np.column_stack([inputs, control_law(inputs, 1.5, 5)]), delimiter=",")
    with studio(tmp_path) as address:
        page.goto(address)
        for count, size in enumerate((20, 10, 1), 1):
            press(page, "Gemm")
            expect(page.get_by_text(f"gemm{count}:")).to_be_visible()
            enter(page, "outputs", size)
            expect(page.get_by_text(f"→  1 × {size}")).to_be_visible()
            press(page, "Relu")
            expect(page.get_by_text(f"relu{count}:")).to_be_visible()
        press(page, "Undo")
        expect(canvas(page)).to_contain_text("Gemm → output")
        canvas(page).get_by_text("Gemm", exact=True).first.click()
        expect(page.get_by_label("outputs")).to_have_value("20")
        picture(page, "layer")
        tab(page, "Property")
        for name, low, high in [*zip(("X_0", "X_1", "X_2"), LOWER, UPPER, strict=True), ("Y_0", -3, 1)]:
            enter(page, f"lowest {name}", low)
            enter(page, f"highest {name}", high)
        expect(canvas(page)).to_contain_text("Y_0 <= 1")
        picture(page, "box")
        page.reload()
        expect(page.get_by_label("highest X_2")).to_have_value("150")
        tab(page, "Train")
        enter(page, "Data (CSV, .npz or IDX)", "acc.csv")
        enter(page, "Epochs", 15)
        press(page, "Start training")
        expect(page.get_by_text("Trained: test mean squared error")).to_be_visible()
        picture(page, "train")
        tab(page, "Verify")
        press(page, "Verify the property")
        expect(page.get_by_text("The property is violated")).to_be_visible()
        press(page, "Reachable set")
        expect(page.get_by_role("img", name="Reachable")).to_be_visible()
        picture(page, "verify")
        for kind, saved in (
            ("ONNX, with the property", "net.vnnlib"),
            ("PyTorch", "net.pt"),
            ("A benchmark folder", r"Saved net\.(?!\w)"),
        ):
            press(page, "Save")
            page.get_by_label("As", exact=True).click()
            page.get_by_role("option", name=kind).click()
            enter(page, "Name or path", "net")
            picture(page, "save")
            press(page, "Write")
            expect(page.get_by_text(re.compile(saved))).to_be_visible()
    assert vnnkit.check(tmp_path / "net.vnnlib", tmp_path / "net", networks=tmp_path / "net.onnx").findings == []
    assert vnnkit.compare_models(tmp_path / "net.onnx", tmp_path / "net.pt").ok
    form = vnnkit.read_query(tmp_path / "net.vnnlib").linear_form()
    assert ([each.rhs.item() for each in form], form[0].upper.tolist()) == ([-3, -1], [50, 50, 150])


def test_a_keras_cnn_and_an_image_as_a_witness(page, tmp_path):
    import keras

    steps = [
        keras.Input((12, 12, 3)),
        keras.layers.Conv2D(4, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
    ]
    keras.Sequential([*steps, keras.layers.Dense(3)]).save(tmp_path / "cnn.keras")
    np.save(tmp_path / "x.npy", np.stack([*np.mgrid[0:1:12j, 0:1:12j], np.eye(12)], axis=-1))
    with studio(tmp_path) as address:
        page.goto(address)
        press(page, "Open")
        picture(page, "open")
        with page.expect_file_chooser() as chooser:
            press(page, "Choose a file")
        chooser.value.set_files(tmp_path / "cnn.keras")
        expect(canvas(page)).to_contain_text("MaxPool")
        tab(page, "Property")
        press(page, "Class")
        enter(page, "Sample (.npy or CSV)", "x.npy")
        enter(page, "Radius", 0.3)
        press(page, "Use this ball")
        expect(canvas(page)).to_contain_text("stays on top")
        picture(page, "class")
        tab(page, "Verify")
        press(page, "Verify the property")
        expect(page.get_by_role("img", name="Witness")).to_be_visible()
        picture(page, "image")


@needs_data
def test_an_acas_xu_witness_stands_between_its_bounds(page, tmp_path):
    files = [BENCHMARKS / "acasxu" / name for name in ("onnx/ACASXU_run2a_2_1_batch_2000.onnx", "vnnlib/prop_2.vnnlib")]
    with studio(tmp_path, *files) as address:
        page.goto(address)
        tab(page, "Verify")
        press(page, "Verify the property")
        expect(row := page.get_by_role("row", name="X_0")).to_be_visible()
        lowest, value, highest = map(float, row.get_by_role("cell").all_inner_texts()[1:])
        assert lowest == 0.6 <= value <= highest
        picture(page, "acas")


@needs_data
@pytest.mark.parametrize(
    ("files", "shown"),
    [
        ([DATA / "networks/tiny_yolo.onnx"], "1 × 3 × 52 × 52"),
        (
            [
                BENCHMARKS / "cifar10_resnet" / name
                for name in ("onnx/resnet_2b.onnx", "vnnlib/prop_0_eps_0.008.vnnlib")
            ],
            "a box on 3,072 inputs",
        ),
    ],
    ids=["yolo", "cifar"],
)
def test_large_files_open(page, tmp_path, files, shown):
    with studio(tmp_path, *files) as address:
        page.goto(address)
        expect(canvas(page)).to_contain_text(shown)
        tab(page, "Property")
        expect(page.get_by_label("lowest all").first).to_be_visible()
        picture(page, f"large-{len(files)}")


def test_editors_share_one_query_a_node_is_rewritten_and_names_stay_text(page, tmp_path):
    proto, name = model("A = Mul(X, C) Y = Relu(A)", (1, 2), {"C": normal(2)}), "<img src=x onerror=alert(1)>{a|b}"
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = name
    onnx.save(proto, tmp_path / "<b>.onnx")
    (tmp_path / "q.vnnlib").write_text(text_v1(2, 2, "(> Y_0 1)"))
    with studio(tmp_path, "<b>.onnx", "q.vnnlib") as address:
        page.goto(address)
        canvas(page).get_by_text("⚠ Mul").click()
        expect(page.get_by_text(name)).to_be_visible()
        expect(page.locator("img[src=x], b")).to_have_count(0)
        picture(page, "rewrite")
        press(page, "Rewrite this layer")
        expect(canvas(page)).not_to_contain_text("⚠")
        tab(page, "Property")
        press(page, "Polyhedral")
        enter(page, "For inputs in the box with", "X_0 + 2 X_1 <= 0.5")
        expect(canvas(page)).to_contain_text("X_0 + 2*X_1 <= 0.5")
        picture(page, "polyhedral")
        press(page, "Text")
        expect(editor := page.locator(".cm-content")).to_contain_text("(* X_1 2.0)")
        editor.press("Control+End")
        page.keyboard.insert_text("(assert (Y_1 <= 3))")
        expect(page.get_by_text("write (<= Y_1 3)")).to_be_visible()
        picture(page, "text")


def test_a_long_search_leaves_the_page_alive_and_is_cancelled(page, tmp_path):
    onnx.save(mlp(random_layers((60, 200, 200, 200, 1), 0)), tmp_path / "m.onnx")
    (tmp_path / "q.vnnlib").write_text(text_v1(60, 1, "(>= Y_0 6)"))
    with studio(tmp_path, "m.onnx", "q.vnnlib") as address:
        page.goto(address)
        tab(page, "Verify")
        press(page, "Verify the property")
        tab(page, "Property")
        expect(page.get_by_label("highest Y_0")).to_have_value("6")
        picture(page, "running")
        press(page, "Cancel")
        expect(page.get_by_text("Cancelled.")).to_be_visible()


def test_no_pickle_is_trusted(tmp_path):
    import torch

    torch.save(np.random.default_rng(0), tmp_path / "m.pt")
    ended = subprocess.run(
        [VNNKIT, "studio", "--no-browser", tmp_path / "m.pt"], capture_output=True, text=True, check=False, timeout=120
    )
    assert (ended.returncode, "untrusted" in ended.stderr) == (2, True)


def test_the_guards(tmp_path):
    with studio(tmp_path) as address:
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
