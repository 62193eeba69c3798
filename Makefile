# Every target sets up .venv when it needs to. ARGS goes to the command, as in:
#     make study-transformer-div ARGS="--paper --workers 4"
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
STUDIES := $(addprefix study-,$(basename $(notdir $(wildcard studies/*.toml))))
FIRST := studies/results/transformer-div
BENCHMARKS ?= steps presets overhead traces scale gpu

.PHONY: help install demo ui results test test-faults lint bench gpu-check docs $(STUDIES)

help:
	@echo "make demo          a small study through all three stages, in a few minutes"
	@echo "make study-NAME    one of: $(STUDIES:study-%=%)"
	@echo "make results       import the published results"
	@echo "make ui            MLflow on ./mlruns"
	@echo "make test, test-faults, lint, bench, gpu-check, docs"

.venv/installed: pyproject.toml setup.py constraints.txt $(wildcard grokops/training/engines/native/src/*)
	@echo "Setting up .venv and compiling the native engine; this takes a few minutes." >&2
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(PIP) --editable . >&2
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | .venv/installed
	@$(PIP) $$($(BIN)/python -c 'import tomllib; \
		extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
		print(*extras["dask"], *extras["dev"])') >&2
	@touch $@

install: .venv/installed

demo: study-demo

$(STUDIES): study-%: .venv/installed
	@$(BIN)/grokops study $* $(ARGS)

ui: .venv/installed
	@$(BIN)/grokops ui $(ARGS)

results: .venv/installed
	@$(BIN)/grokops import $(FIRST) $(filter-out $(FIRST),$(wildcard studies/results/*)) $(ARGS)

# Each of pytest's processes has a core, for which torch's threads would only compete.
test test-faults: export OMP_NUM_THREADS = 1

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" $(ARGS)

test-faults: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-installed
	@$(BIN)/python -m benchmarks $(BENCHMARKS)

# Installs nothing: PYTHON needs only torch, NumPy and pydantic.
gpu-check:
	@$(PYTHON) -m benchmarks.gpu

docs: .venv/installed
	$(BIN)/python docs/spec_reference.py > docs/spec-reference.md
