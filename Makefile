PYTHON ?= python3
BIN := .venv/bin
SOURCE := $(sort $(shell find vnnlib spec conformance converters -type f -not -path '*/__pycache__/*'))
# The editable install is a tree of links, so it is redone whenever the list of files changes.
LINKED := .venv/linked-$(shell echo $(SOURCE) | cksum | cut -d' ' -f1)
INSTALL := $(BIN)/pip install --quiet --config-settings editable_mode=strict
DEMO := examples/acc/vnnlib/OutBounds.vnnlib --network examples/acc/onnx

.PHONY: setup demo test browser

setup: $(LINKED)
	@$(BIN)/python -m compileall -q build/__editable__*

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=77'
	$(INSTALL) -e .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) -e '.[dev]'
	touch $@

$(LINKED): .venv/core
	$(INSTALL) --no-deps --no-build-isolation -e .
	rm -f .venv/linked-*
	touch $@

demo: setup
	$(BIN)/vnnkit check examples/acc
	$(BIN)/vnnkit verify $(DEMO)/Net0_proved.onnx
	$(BIN)/vnnkit verify $(DEMO)/Net0.onnx > build/witness.txt
	$(BIN)/vnnkit validate build/witness.txt $(DEMO)/Net0.onnx
	$(BIN)/vnnkit run examples/acc -o build/results --overwrite

# The studio's tests skip where there is no Chromium and it cannot be installed.
browser:
	@command -v chromium chromium-browser google-chrome >/dev/null || [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null \
		|| { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null; }

test: .venv/dev setup browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p vnnkit
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses 2 --dist loadfile
