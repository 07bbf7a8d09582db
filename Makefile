PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := label build scale train finetune collect gateway engines pick listing serve commands

.PHONY: setup example test test-slow test-gpu lint bench $(BENCHMARKS:%=bench-%)

example: .venv/ready
	$(BIN)/swerm example example
	$(BIN)/swerm run example/recipe.toml

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/ready
	$(BIN)/pytest -m slow

# A GPU machine may have no network, so with no .venv this uses the packages that $(PYTHON) has.
test-gpu:
	$(if $(wildcard .venv/ready),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	git ls-files -z "*.sh" .ci | xargs -0 shellcheck
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bench-commands

$(BENCHMARKS:%=bench-%): bench-%: .venv/ready
	$(if $(filter label collect gateway engines,$*),.ci/with-docker) $(BIN)/python -m benchmarks.$* $(ARGS)
