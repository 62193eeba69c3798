# Every target sets up .venv when it needs to. ARGS goes to the command, as in:
#     make study-transformer-div ARGS="--paper --workers 4"
VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell python$(VERSION) -c 'print(1)' 2>/dev/null),python$(VERSION),python3)
IS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
STUDIES := $(addprefix study-,$(basename $(notdir $(wildcard studies/*.toml))))
FIRST := studies/results/transformer-div

.PHONY: help install demo ui results test test-faults lint bench gpu-check docs $(STUDIES)

help:
	@echo "make demo          a small study through all three stages, in a few minutes"
	@echo "make study-NAME    one of: $(STUDIES:study-%=%)"
	@echo "make results       import the published results"
	@echo "make ui            MLflow on ./mlruns"
	@echo "make test, test-faults, lint, bench, gpu-check, docs"

# A .venv of another Python is made anew, but only once there is a Python to make it with.
ifneq ($(shell $(BIN)/python $(IS_VERSION) 2>/dev/null && echo fits),fits)
.PHONY: .venv/created
endif
.venv/created:
	@$(BIN)/python $(IS_VERSION) 2>/dev/null || { \
		$(PYTHON) $(IS_VERSION) 2>/dev/null || { \
			echo "grokops needs Python $(VERSION), and $(PYTHON) is not that. Install it, or name it: make PYTHON=/path/to/python$(VERSION)" >&2; \
			exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	@touch $@

.venv/installed: .venv/created pyproject.toml setup.py constraints.txt $(wildcard grokops/engines/native/src/*)
	@echo "Setting up .venv and compiling the native engine; this takes a few minutes." >&2
	@$(PIP) --editable . >&2
	@touch $@

.venv/dev-installed: EXTRAS = dask dev
.venv/bench-installed: EXTRAS = bench
.venv/dev-installed .venv/bench-installed: .venv/created pyproject.toml constraints.txt | .venv/installed
	@$(PIP) $$($(BIN)/python -c 'import sys, tomllib; \
		extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
		print(*(package for name in sys.argv[1:] for package in extras[name]))' $(EXTRAS)) >&2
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

# BENCHMARKS picks parts or cases, as in: make bench BENCHMARKS="threads nanda muon"
bench: .venv/bench-installed
	@$(BIN)/python -m benchmarks $(BENCHMARKS)

# Installs nothing: PYTHON, 3.12 or later, needs only torch, NumPy and pydantic.
gpu-check: PYTHON = python3
gpu-check:
	@$(PYTHON) -m benchmarks.gpu $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/spec_reference.py > docs/spec-reference.md
