"""Random edits, undos, opens and jobs from two tabs. Set STUDIO_SEEDS for more than the usual few sequences.

Jobs and the messages of the text editors are held back and delivered at random moments.
"""

import os
import pickle
import random
import re
from collections import Counter, deque
from fractions import Fraction
from functools import partial

import numpy as np
import onnx
import pytest
import z3
from onnx import numpy_helper

import vnnkit
from support import mlp, model, predict, random_layers, text_v1
from vnnkit.studio import session as sessions
from vnnkit.studio import settings, workers
from vnnkit.studio.document.claim import LOWER, UPPER
from vnnkit.studio.document.conditions import Element
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document
from vnnkit.studio.document.fields import ASSUMED, ENSURED, bound_field, condition_field, setting_field, shape_field
from vnnkit.studio.mirror import Mirror, Splice
from vnnkit.studio.saving import SaveKind, SaveRequest
from vnnkit.studio.session import JobKind, Session
from vnnkit.studio.tab import Tab
from vnnkit.studio.worker_process import outcome_of

SEEDS, STEPS = int(os.environ.get("STUDIO_SEEDS", 3)), 120


def normal(*shape):
    """The same in whatever order the tests run."""
    return np.random.default_rng(shape).normal(size=shape)


class HeldWorker:
    """Its task runs when the test says so, on a copy, as it would in another process."""

    is_alive, progress = True, workers.JobProgress()

    def __init__(self, scratch):
        self.outcome = None

    def start(self, task):
        self.outcome, self._task = None, pickle.dumps(task)

    def run(self):
        self.outcome = pickle.loads(pickle.dumps(outcome_of(pickle.loads(self._task), lambda _: None)))

    def kill(self):
        pass


class Editor:
    """What editor.js does, with a queue each way."""

    def __init__(self, tab):
        self.tab, self.mirror, self.units, self.sent = tab, Mirror(), b"", 0
        self.up, self.down = deque(), deque()
        self.settle()

    @property
    def text(self):
        return self.units.decode("utf-16-le")

    def _apply(self, start, end, inserted):
        self.units = self.units[: 2 * start] + inserted.encode("utf-16-le") + self.units[2 * end :]
        self.sent += 1

    def type(self, place, inserted):
        start = len(self.text[:place].encode("utf-16-le")) // 2
        self._apply(start, start, inserted)
        self.up.append(partial(self.tab.type, self.mirror, Splice(start, start, inserted)))

    def deliver(self):
        if self.up:
            self.up.popleft()()
        elif self.down and (correction := self.down.popleft()).after == self.sent:
            self._apply(*correction.splice)
            self.up.append(self.mirror.corrected)
        if (correction := self.mirror.correction(self.tab.document.text)) is not None:
            self.down.append(correction)

    def settle(self):
        self.deliver()
        while self.up or self.down:
            self.deliver()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "JobWorker", HeldWorker)
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(random_layers((2, 4, 2), 1)), "a.onnx")
    weights = {"W": normal(2, 3), "B": normal(3), "C": normal(3), "V": normal(3, 2)}
    onnx.save(
        model("P = MatMul(X, W) A = Add(P, B) M = Mul(A, C) R = Relu(M) Y = MatMul(R, V)", (1, 2), weights), "b.onnx"
    )
    (tmp_path / "p.vnnlib").write_bytes(("; 🚗\n" + text_v1(2, 2, "(>= Y_0 9)")).replace("\n", "\r\n").encode())
    (tmp_path / "q.vnnlib").write_text(text_v1(2, 2, "(or (and (<= Y_0 -0.1)) (and (>= Y_1 Y_0)))"))
    inputs = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    np.savetxt("data.csv", np.column_stack([inputs, inputs / 2]), delimiter=",")
    return tmp_path


def arrays(proto):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}


def as_z3(condition):
    """A condition as the page shows it, read by Python."""
    exact = re.sub(r"(?<![_\d.])\d+(\.\d+)?(e[-+]?\d+)?", lambda found: f"number('{found[0]}')", condition)
    names = {name: z3.Real(name) for name in re.findall(r"[XY]_\d+", condition)}
    return eval(exact, {"number": lambda text: z3.RealVal(str(Fraction(text))), **names})


class Sequence:
    def __init__(self, seed, folder):
        self.random, self.folder = random.Random(seed), folder
        self.session = Session(Document())
        self.session.settings |= {settings.DATA: "data.csv", settings.EPOCHS: "1", settings.BUDGET: "1/1000"}
        self.tabs = [Tab(self.session), Tab(self.session)]
        self.editors = list(map(Editor, self.tabs))
        # The weights of each network as it was opened, trained or rewritten, and what was checked.
        self.references, self.seen = {}, Counter()
        self.remember(self.session.document.design, onnx.ModelProto())
        self.open(self.tabs[0], "a.onnx")
        self.open(self.tabs[1], "p.vnnlib")

    def open(self, tab, name=None):
        name = name or self.random.choice(["a.onnx", "b.onnx", "p.vnnlib", "q.vnnlib"])
        tab.open(self.folder / name, None, None, lambda _: None)
        if name.endswith(".onnx"):
            self.remember(tab.document.design, onnx.load(name))

    def remember(self, design, proto):
        self.references[id(design.frame)] = design.frame, arrays(proto)

    def edit_network(self, tab):
        design, pick = tab.document.design, self.random.choice
        tab.select(name := pick(list(design.labels)))
        if self.random.random() < 0.3:
            tab.add_layer(pick(["Gemm", "Relu", "Add", "Reshape"]))
        elif name in design.inputs:
            tab.enter(shape_field(name), pick(["1, 2", "1, 2", "N, 2", "1, 3", "1, 0"]))
        elif self.random.random() < 0.5 and "outputs" in design.settings(name):
            tab.enter(setting_field(name, "outputs"), pick(["2", "2", "3", "4", "2.5"]))
        elif name in design.untrained or name not in design.trained_layers:
            tab.delete_layer()

    def edit_property(self, tab):
        pick = self.random.choice
        element, side = Element(pick("XYY"), pick([0, 1])), pick([LOWER, UPPER])
        field, text = pick(
            [
                (bound_field([element], side), pick([f"{side}/3", f"{side * 9}", f"{side * 0.01}", "0,5"])),
                (bound_field([Element("Y", element.place)], side), ""),
                (condition_field(ASSUMED), pick(["X_1 <= 1.5*-X_0", "X_0*2 > -1", "X_0 <"])),
                (condition_field(ENSURED), pick(["-30 <= Y_0 <= 10", "Y_0 - Y_1 < 2/255"])),
            ]
        )
        tab.enter(field, text)

    def type(self, tab):
        editor = self.editors[self.tabs.index(tab)]
        starts = [0, *(found.end() for found in re.finditer("\n", editor.text))]
        editor.type(self.random.choice(starts), "; é🚗\n")

    def start_job(self, tab):
        self.session.set(settings.PROVE, self.random.choice(["", "yes"]))
        self.random.choice([tab.verify, tab.verify, tab.verify, tab.train, tab.rewrite])()

    def end_job(self, tab):
        for job in self.random.sample(list(self.session.jobs.values()), min(len(self.session.jobs), 1)):
            if self.random.random() < 0.1:
                self.session.cancel(job.kind)
                continue
            before = tab.document
            job.worker.run()
            if isinstance(design := getattr(job.worker.outcome, "design", job.worker.outcome), NetworkDesign):
                self.remember(design, design.model.proto)
                if design.untrained:
                    self.references[id(design.frame)] = design.frame, None
            self.session.collect()
            assert tab.document.text == before.text
            if before.design is not job.document.design:
                assert tab.document is before
                self.seen["late jobs"] += 1

    def discard(self, tab):
        for key in tab.document.refusals:
            tab.edit(partial(Document.with_refusal, key=key, refusal=None))

    def accept(self, tab):
        if self.session.late and (late := self.session.late.pop()).accept:
            late.accept()

    def step(self):
        actions = {
            self.open: 2,
            self.edit_network: 4,
            self.edit_property: 4,
            self.type: 2,
            self.start_job: 6,
            self.end_job: 6,
            self.discard: 3,
            self.accept: 1,
            lambda _: self.session.step(-1): 3,
            lambda _: self.session.step(1): 1,
            lambda tab: self.editors[self.tabs.index(tab)].deliver(): 3,
        }
        tab, [action] = self.random.choice(self.tabs), self.random.choices(list(actions), list(actions.values()))
        tab.attempt(partial(action, tab))

    def save(self, tab, kind):
        """The file, or None if saving was refused."""
        request = SaveRequest(kind, "saved", replace_files=True)
        tab.attempt(partial(tab.save, request, lambda _: None))
        return None if tab.problem else request.paths(tab.document)[0]

    def check(self):
        if self.random.random() < 0.3:
            for editor in self.editors * 2:
                editor.settle()
            assert self.editors[0].text == self.editors[1].text == self.session.document.text
        tab = self.random.choice(self.tabs)
        document, design = tab.document, tab.document.design
        network, query = self.save(tab, SaveKind.NETWORK), self.save(tab, SaveKind.PROPERTY)
        refused = {key.layer is None for key in document.refusals}
        assert (network is None) == (bool(design.faults) or not design.nodes or False in refused)
        assert (query is None) == (not document.has_property or True in refused)
        if network:
            self.check_network(document, onnx.load(network))
        if query:
            self.check_property(document, query)
        training = self.session.result(JobKind.TRAIN)
        for answer in (
            getattr(self.session.result(JobKind.VERIFY), "answer", None),
            getattr(training, "verdict", None),
        ):
            if answer in ("sat", "unsat"):
                assert vnnkit.verify(query, network).answer == answer
                self.seen[answer] += 1

    def check_network(self, document, proto):
        design, stored = document.design, arrays(proto)
        assert [node.op_type for node in proto.graph.node] == [
            label.split()[0] for name, label in design.labels.items() if name not in design.inputs
        ]
        [port] = proto.graph.input
        axes = [axis.dim_param or str(axis.dim_value) for axis in port.type.tensor_type.shape.dim]
        assert ", ".join(axes) == shape_field(port.name).shown(document)
        port.type.tensor_type.shape.dim[0].dim_value = 1
        assert predict(proto, np.ones(design.shapes[port.name])).shape == design.shapes[design.outputs[0]]
        _, reference = self.references[id(design.frame)]
        for node in proto.graph.node:
            if node.op_type == "Gemm":
                assert str(len(stored[node.input[2]].ravel())) == setting_field(node.output[0], "outputs").shown(
                    document
                )
            if reference is not None and node.output[0] not in design.untrained:
                for name in (name for name in node.input if name in stored and stored[name].dtype.kind == "f"):
                    np.testing.assert_array_equal(stored[name], reference[name])
                    self.seen["weights"] += 1

    def check_property(self, document, path):
        assert path.read_bytes() == document.text.replace("\n", document.newline).encode()
        if (claim := document.claim) is None:
            return
        sides = []
        for letter, count, rows in (("X", claim.inputs, claim.assumed), ("Y", claim.outputs, claim.ensured)):
            shown = [str(row) for row in rows if len(row.terms) > 1]
            for element in (Element(letter, place) for place in range(count)):
                for side, relations in ((LOWER, {"<": ">", "≤": ">="}), (UPPER, {"<": "<", "≤": "<="})):
                    if text := bound_field([element], side).shown(document):
                        shown.append(f"{element} {relations[claim.relation(element, side)]} {text}")
            sides.append(z3.And(*map(as_z3, shown)))
        violation = z3.And(sides[0], z3.Not(sides[1])) if claim.ensured else sides[0]
        solver = z3.Solver()
        solver.add(violation != z3.And(*z3.parse_smt2_file(str(path))))
        assert solver.check() == z3.unsat
        self.seen["properties"] += 1


def test_what_is_saved_and_proved_is_what_is_shown(files):
    seen = Counter()
    for seed in range(SEEDS):
        sequence = Sequence(seed, files)
        for _ in range(STEPS):
            sequence.step()
            sequence.check()
        seen += sequence.seen
        sequence.session.close()
    assert all(seen[each] > 2 for each in ("sat", "unsat", "late jobs", "weights", "properties")), seen


@pytest.mark.parametrize("seed", range(20))
def test_no_keystroke_erases_another(seed):
    """Each tab types on its own line, however late it hears of the other."""
    chance, session = random.Random(seed), Session(Document(text="🚗\n\n"))
    editors, typed = [Editor(Tab(session)), Editor(Tab(session))], ["🚗", ""]
    for _ in range(60):
        line, key = chance.randrange(2), chance.choice("ab🚗")
        if chance.random() < 0.5:
            editors[line].type(len("\n".join(editors[line].text.split("\n")[: line + 1])), key)
            typed[line] += key
        else:
            editors[line].deliver()
    for editor in editors * 2:
        editor.settle()
    assert editors[0].text == editors[1].text == session.document.text == f"{typed[0]}\n{typed[1]}\n"
    session.close()
