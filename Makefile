PYTHON ?= python3
BIN := .venv/bin
SOURCE := $(sort $(shell find vnnlib spec conformance converters -type f -not -path '*/__pycache__/*' 2>/dev/null))
# The editable install is a tree of links, so it is redone whenever the list of files changes.
LINKED := .venv/linked-$(shell echo $(SOURCE) | cksum | cut -d' ' -f1)

.PHONY: setup demo test

setup: $(LINKED)
	@$(BIN)/python -m compileall -q build/__editable__*

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=77'
	$(BIN)/pip install --quiet -e '.[dev]' --config-settings editable_mode=strict
	touch $@

$(LINKED): .venv/installed
	$(BIN)/pip install --quiet --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	rm -f .venv/linked-*
	touch $@

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p vnnkit
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest
