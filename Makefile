PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests mostly wait, so there are more workers than cores. They start many processes, which share the bytecode.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: run test test-quick test-live bench capacity chaos lint format constraints

run: $(VENV)/.run
	@exec $(BIN)/threadhand serve

test: $(VENV)/.dev
	$(PYTEST) --numprocesses 4 $(ARGS)

test-quick: $(VENV)/.dev
	$(PYTEST) --numprocesses 3 -m unit $(ARGS)

test-live: $(VENV)/.dev
	$(INSTALL) --editable '.[live]'
	$(BIN)/pytest -m live $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m tests.bench $(ARGS)

capacity: $(VENV)/.dev
	$(BIN)/python -m tests.bench.capacity

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.system.chaos $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .cache/newest
	.cache/newest/bin/pip install --quiet --editable '.[dev,live]'
	.cache/newest/bin/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Threadhand needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/.run
