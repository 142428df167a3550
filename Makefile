# Each target first makes, or updates, the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint bench

train: .venv/with-jax
	$(BIN)/python train.py $(ARGS)

test: .venv/with-dev
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.PRECIOUS: .venv/with-%
