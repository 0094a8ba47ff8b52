PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
OUT := out

.PHONY: demo test test-lowest test-docs test-model test-validation lint bench docs

# From a real model's logs to a forecast phase diagram, with that model's measured cells on it, in out/.
MEASURED := $(OUT)/measured/flan-t5-base
demo: .venv/.core
	$(BIN)/entrench example $(OUT)
	$(BIN)/entrench calibrate $(MEASURED)/*.jsonl.gz --scenario $(MEASURED)/scenario.toml --out $(OUT)/fit.nc
	$(BIN)/entrench forecast $(OUT)/fit.nc --set retrieval.policy=scored \
		--vary rater.hack_bonus=0:0.5:11 --vary retrieval.weight=0:1:21 --out $(OUT)/forecast.nc
	$(BIN)/entrench plot $(OUT)/forecast.nc --measured $(MEASURED)/cells.jsonl

test: .venv/.test
	$(BIN)/pytest -q -n 2

# The tests at the lowest versions that pyproject.toml allows, or some of them: make test-lowest TESTS=tests/sim
test-lowest: .venv/.lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[test]"
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest-kernels $(LOWEST)/bin/pytest -q -n 2 $(TESTS)

# The manual's examples, `paper --quick` among them, the numbers that it quotes, and the notebooks.
test-docs: .venv/.test
	$(BIN)/pytest -q -n 2 tests/manual.py tests/quoted_numbers.py

# Downloads three small models, about 700 MB.
test-model: .venv/.test .venv/.local
	$(BIN)/pytest -q tests/sim/real_models.py

# Each script of validation/, in a small form. One of them downloads a small model.
test-validation: .venv/.test .venv/.local .venv/.validation
	$(BIN)/pytest -q -n 2 tests/validation_scripts.py

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Everything, or some of it: make bench PARTS="peers startup"
bench: .venv/.bench
	$(BIN)/python benchmarks/run.py $(PARTS)

# Remake the generated parts of docs/.
docs: demo
	cp $(OUT)/forecast.png docs/phase-diagram.png
	$(BIN)/python docs/make_parameters.py > docs/parameters.md
	$(BIN)/python docs/make_api.py > docs/api.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test .venv/.lint .venv/.bench .venv/.local .venv/.validation: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
