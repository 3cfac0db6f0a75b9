import os
import subprocess

import pytest
from hypothesis import settings

from support import VNNKIT
from vnnkit.cli.main import main
from vnnkit.verifier.verify import compile_search

os.environ["KERAS_BACKEND"] = "torch"
os.environ["PATH"] = os.pathsep.join([os.path.dirname(VNNKIT), os.environ["PATH"]])  # noqa: PTH120
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    compile_search()


@pytest.fixture
def cli(capsys):
    """The command line, in this process."""

    def call(*words):
        code = main(list(map(str, words)))
        return subprocess.CompletedProcess(words, code, *capsys.readouterr())

    return call
