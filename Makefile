PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark lock

demo: .venv/installed
	$(BIN)/mulligan demo $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.sampling

# Pins what is installed. A local version such as +cpu is dropped, so that each machine takes its own build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' | grep -viE '^(nvidia-|cuda-|triton=)' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	touch $@
