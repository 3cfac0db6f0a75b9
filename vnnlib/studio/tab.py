"""One browser tab: where its user looks, and all that they can do. It has no copy of the document."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.studio import opening, samples, saving, settings, tasks
from vnnkit.studio.document import rewriting
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document, RefusedText
from vnnkit.studio.document.fields import DocumentField
from vnnkit.studio.messages import explain
from vnnkit.studio.mirror import Mirror, Splice
from vnnkit.studio.saving import Contents, SaveKind, SaveRequest
from vnnkit.studio.session import Job, JobKind, LateResult, Session
from vnnkit.studio.workers import JobTask

# Called when opening or saving has ended: with why it failed, or with None.
Ending = Callable[[str | None], None]


class Tab:
    """`panel` and `editor` are the open ones. `notices` are news of success, which the page shows once."""

    def __init__(self, session: Session, like: "Tab | None" = None) -> None:
        self.session = session
        self.panel: str = like.panel if like else "Layer"
        self.editor: str = like.editor if like else "Box"
        self._selected: str | None = like.selected if like else None
        self._problem: tuple[object, str] | None = None
        self.notices: list[str] = []

    @property
    def document(self) -> Document:
        return self.session.document

    @property
    def form(self) -> settings.Form:
        return settings.Form(dict(self.session.settings))

    @property
    def selected(self) -> str | None:
        return self._selected if self._selected in self.document.design.labels else None

    def select(self, name: str | None) -> None:
        self._selected = name
        if name is not None:
            self.panel = "Layer"

    @property
    def problem(self) -> str | None:
        """Why the last action was refused, until something has been changed."""
        return self._problem[1] if self._problem and self._problem[0] == (self.document, self.form) else None

    def attempt(self, action: Callable[[], object]) -> None:
        self._problem = None
        try:
            action()
        except VnnkitError as fault:
            self._problem = (self.document, self.form), explain(fault)

    def edit(self, change: Callable[[Document], Document]) -> None:
        self.session.commit(change(self.document))

    def edit_design(self, change: Callable[[NetworkDesign], NetworkDesign]) -> None:
        self.edit(lambda document: document.with_design(change(document.design)))

    def enter(self, field: DocumentField, text: str) -> None:
        """What a field refuses becomes part of the document, so it is neither lost nor overlooked."""
        if field.key.layer is not None and field.key.layer not in self.document.design.labels:
            return
        try:
            changed = field.write(self.document, text).with_refusal(field.key, None)
        except VnnkitError as fault:
            changed = self.document.with_refusal(field.key, RefusedText(text, explain(fault)))
        self.session.commit(changed)

    def type(self, mirror: Mirror, splice: Splice) -> None:
        if (text := mirror.edited(splice, self.document.text)) != self.document.text:
            self.session.commit(replace(self.document, text=text), typist=mirror)

    def new(self) -> None:
        self.session.commit(Document())
        self._selected = None

    def add_layer(self, kind: str) -> None:
        design = self.document.design
        design, name = design.added(kind, self.selected or design.outputs[0])
        self.edit(lambda document: document.with_design(design))
        self.select(name)

    def delete_layer(self) -> None:
        design, name = self.document.design, self.selected
        if name is not None and name not in design.inputs:
            self.edit_design(lambda design: design.without(name))
            self.select(design.source_of(name))

    def use_ball(self) -> None:
        text = samples.ball_property(self.document.design.model, self.form)
        self.edit(lambda document: document.with_property(text))

    def open(self, path: Path, input_shape: Sequence[int] | None, output_tensor: str | None, ended: Ending) -> None:
        def opened(before: Document, result: opening.Opened) -> None:
            if self.document.design is before.design:
                self.edit(result.into)
                self._selected = self._selected if result.design is None else None
            else:
                self._offer(f"{result.name} was opened", result.into)
            self.notices += [f"{path.name}: {remark}." for remark in result.remarks]

        read = partial(opening.read_file, path, input_shape, output_tensor)
        self._run(JobKind.OPEN, partial(tasks.quietly, read), opening.needs_conversion(path), opened, ended)

    def save(self, request: SaveRequest, ended: Ending) -> None:
        def write(document: Document, contents: Contents) -> None:
            request.check(document)
            contents.write(paths := request.paths(document))
            self.notices.append(" ".join([f"Saved {' and '.join(map(str, paths))}.", *contents.remarks]))

        request.check(self.document)
        if request.kind not in self.savable():
            raise error("bad-argument", "this result is about an earlier version of your work. Verify again")
        task: JobTask = partial(tasks.quietly, partial(saving.contents_of, self.document, request))
        if request.kind is SaveKind.WITNESS:
            text = self.session.result(JobKind.VERIFY).witness.text
            task = partial(tasks.quietly, partial(Contents, (text.encode(),)))
        if request.kind is SaveKind.CERTIFICATE:
            task = partial(tasks.certify_document, self.document, self.form.number(settings.SECONDS))
        self._run(JobKind.SAVE, task, request.kind in (SaveKind.PYTORCH, SaveKind.CERTIFICATE), write, ended)

    def savable(self) -> list[SaveKind]:
        answer = getattr(self.session.result(JobKind.VERIFY), "answer", None)
        needs = {SaveKind.WITNESS: "sat", SaveKind.CERTIFICATE: "unsat"}
        return [kind for kind in SaveKind if needs.get(kind, answer) == answer]

    def _run(
        self, kind: JobKind, task: JobTask, is_slow: bool, use: Callable[[Document, Any], None], ended: Ending
    ) -> None:
        """At once or, if it is slow, as a job."""

        def finish(job: Job, result: object) -> None:
            try:
                use(job.document, result)
            except VnnkitError as fault:
                ended(explain(fault))
            else:
                ended(None)

        if is_slow:
            self.session.start(kind, task, finish, ended)
        else:
            use(self.document, task(lambda _: None))
            ended(None)

    def verify(self) -> None:
        self.document.check_question()
        method, seconds = self.form.texts[settings.METHOD], self.form.number(settings.SECONDS)
        self.session.start(JobKind.VERIFY, partial(tasks.verify_document, self.document, method, seconds))

    def reach(self, axes: Sequence[str] | None = None) -> None:
        self.document.check_region()
        if axes is not None:
            self.session.cancel(JobKind.REACH)
        method, seconds = self.form.texts[settings.METHOD], self.form.number(settings.SECONDS)
        witness = getattr(self.session.result(JobKind.VERIFY), "witness", None)
        arguments = "complete" if method == "auto" else method, seconds, axes, witness and witness.checked
        self.session.start(JobKind.REACH, partial(tasks.reach_document, self.document, *arguments))

    def search_radius(self) -> None:
        self.document.check_fields(of_network=True, of_property=False)
        sample = samples.ChosenSample.of(self.document.design.model, self.form)
        seconds = self.form.number(settings.RADIUS_SECONDS)
        self.session.start(JobKind.RADIUS, partial(samples.search_radius, self.document.design, sample, seconds))

    def rewrite(self, name: str | None = None) -> None:
        """One layer, or all."""
        design = self.document.design
        self.document.check_fields(of_network=True, of_property=False)
        _ = design.model
        work = partial(rewriting.rewritten_layer, design, name) if name else partial(rewriting.rewritten_whole, design)
        self.session.start(JobKind.REWRITE, partial(tasks.quietly, work), self._take)

    def train(self) -> None:
        form, proves = self.form, self.form.is_given(settings.PROVE)
        self.document.check_fields(of_network=True, of_property=False)
        _ = self.document.design.model
        if proves:
            self.document.check_question()
        request = tasks.TrainingRequest(
            *form.data_and_labels(),
            [name.strip() for name in form.texts[settings.TARGET].split(",") if name.strip()],
            form.recipe(),
            form.number(settings.BUDGET) if proves else None,
        )
        task = partial(tasks.train_document, self.document, request)
        self.session.start(JobKind.TRAIN, task, lambda job, done: self._take(job, done.design, done))

    def _take(self, job: Job, design: NetworkDesign, training: tasks.ShownTraining | None = None) -> None:
        """A job's network replaces only the one that the job started from. Otherwise the user decides."""

        def into(document: Document) -> Document:
            changed = document.with_network(design, job.document.network_name)
            if training is not None:
                is_same_property = changed.text == job.document.text and not changed.refusals
                self.session.keep(job.kind, changed, training if is_same_property else training.without_verdict())
            return changed

        if self.document.design is job.document.design:
            self.edit(into)
        else:
            self._offer(f"{job.kind} ended", into)

    def _offer(self, news: str, into: Callable[[Document], Document]) -> None:
        text = f"{news}, but the network on the canvas has changed meanwhile, so it was left as it is."
        self.session.late.append(LateResult(text, lambda: self.edit(into)))
