PYTHON_VERSION := $(shell cat .python-version)
# The versioned name comes first, because python3 may be that of an activated, older .venv.
PYTHON ?= $(shell python$(PYTHON_VERSION) -c '' 2>/dev/null && echo python$(PYTHON_VERSION) || echo python3)
BIN := .venv/bin
STAMP := .venv/lib/python$(PYTHON_VERSION)/installed

.PHONY: run test lint setup

run: $(STAMP)
	$(BIN)/nextbar train --source sample
	$(BIN)/nextbar forecast ^IXIC ^GSPC --source sample
	$(BIN)/nextbar risk examples/sample_portfolio.csv --source sample

test: setup
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(STAMP)-dev

$(STAMP): pyproject.toml constraints.txt
	@$(PYTHON) check_platform.py
	$(BIN)/python check_platform.py 2>/dev/null && test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(STAMP)-dev: $(STAMP)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
