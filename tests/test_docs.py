"""Each page's `console` and `pycon` blocks run in order, in one folder that has the examples."""

import doctest
import re
import runpy
import shutil
import subprocess

import pytest

import vnnkit
from support import ROOT
from vnnkit.cli.main import build_parser

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), ROOT / "examples" / "README.md"]
BLOCK = re.compile(r"^```(console|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem)
def test_the_examples_run_as_shown(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(example, clear_globs=False).failed
            names = example.globs
            continue
        for command, shown in COMMAND.findall(block):
            ended = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
            assert ended.returncode in ((0, 1) if shown else (0,)), (command, ended.stderr)
            assert not shown or doctest.OutputChecker().check_output(shown, ended.stdout, FLAGS), ended.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_catalogue_is_current():
    assert (
        runpy.run_path(str(ROOT / "docs" / "generate.py"))["rules_page"]() == (ROOT / "docs" / "rules.md").read_text()
    )


def test_every_command_and_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    commands = re.findall(r"^    (\w+)", build_parser().format_help(), re.MULTILINE)
    assert len(commands) > 10
    assert [command for command in commands if f"vnnkit {command}" not in manual] == []
    assert [name for name in vnnkit.__all__ if f"`{name}" not in (ROOT / "docs" / "python.md").read_text()] == []
