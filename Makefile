# Each target first makes, or updates, the environment that it needs in .venv.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
# An older release with a wheel is better than the newest one, which would need a compiler.
INSTALL := $(BIN)/python -m pip install --quiet --prefer-binary

.PHONY: train test lint bench

train: .venv/for-training
	$(BIN)/python train.py $(ARGS)

test: .venv/with-dev
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# OpenVINO brings a package that reports its use, and runs without it.
bench: .venv/with-bench
	$(BIN)/python -m pip uninstall --quiet --quiet --yes openvino-telemetry
	$(BIN)/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# Training needs only NumPy. JAX is added on the platforms that it has wheels for.
.venv/for-training: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) --only-binary :all: --editable ".[jax]" 2> .venv/jax.log \
		|| { $(INSTALL) --editable . && echo "Installed without JAX: .venv/jax.log says why."; }
	touch $@

.venv/with-%: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) --editable ".[$*]"
	touch $@

.PRECIOUS: .venv/with-%
