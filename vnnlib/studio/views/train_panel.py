"""Training, and what came of it."""

from nicegui import ui

from vnnkit.studio import settings
from vnnkit.studio.session import JobKind
from vnnkit.studio.tasks import ShownTraining
from vnnkit.studio.views.widgets import TabView, banner, note, picture, row
from vnnkit.training.recipe import CHOICES


def build_train_panel(view: TabView) -> None:
    session = view.tab.session

    def proves() -> bool:
        return bool(session.settings[settings.PROVE])

    view.file_setting(settings.DATA)
    view.file_setting(settings.LABELS, hint="if they are in a file of their own")
    with row():
        view.setting(settings.TARGET, hint="the last")
        view.setting(settings.OPTIMISER, CHOICES["optimiser"])
        view.setting(settings.SCHEDULE, CHOICES["schedule"])
    with row():
        for label in (settings.EPOCHS, settings.BATCH, settings.RATE):
            view.setting(label)
    with row().classes("h-10"):
        view.switch(settings.PROVE, proves, lambda on: session.set(settings.PROVE, "yes" if on else ""))
        budget = view.setting(settings.BUDGET)
        view.watch(proves, lambda: budget.set_visibility(proves()))
    view.button("Start training", view.tab.train, "model_training")
    view.result(JobKind.TRAIN, _draw_training)


def _draw_training(done: ShownTraining) -> None:
    if done.is_unchanged:
        look, title = "open", f"No epoch did better than the weights that you had, so they stay: test {done.score}."
    elif done.score.is_worse_than(done.before):
        look, title = "open", f"Trained, but worse than before: test {done.score}, against {done.before}."
    else:
        look, title = "good", f"Trained: test {done.score}. Before, it had {done.before}."
    with ui.column().classes(f"verdict {look} gap-0"):
        ui.label(title)
        note(" ".join([*done.remarks, "" if done.is_unchanged else "Undo brings back the old weights."]))
    if done.verdict == "unsat":
        banner(f"The property is proved. Before it came in, the test gave {done.plain}.", "good")
    elif done.verdict is not None:
        banner(f"The property is not proved: it is {'violated' if done.verdict == 'sat' else 'undecided'}.", "open")
    picture(done.picture, "Losses")
