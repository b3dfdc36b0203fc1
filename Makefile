PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow gold lint benchmark lock

demo: .venv/installed
	$(BIN)/mulligan demo $(ARGS)

test: .venv/benchmarks
	$(BIN)/pytest $(ARGS)

test-slow: .venv/benchmarks
	$(BIN)/pytest -m slow $(ARGS)

gold: .venv/benchmarks
	$(BIN)/python -m benchmarks.gold
	$(BIN)/python -m benchmarks.gold_with_user

lint: .venv/benchmarks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: .venv/benchmarks
	$(BIN)/python -m benchmarks.speed $(ARGS)

# Pins what is installed. A local version such as +cpu is dropped, so that each machine takes its own build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' | grep -viE '^(nvidia-|cuda-|triton=)' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	touch $@

.venv/benchmarks: .venv/installed $(wildcard src/mulligan/envs/benchmarks/*/needs.toml)
	PIP_CONSTRAINT=constraints.txt PIP_QUIET=1 $(BIN)/mulligan install bfcl textcraft tau2 $(if $(shell command -v java),scienceworld)
	touch $@
