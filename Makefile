PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup parity test lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[nf,xlstm,dev]"
	touch $@

parity: setup
	$(BIN)/pytest parity/ --numprocesses auto --dist worksteal --parity-complete $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses auto --dist worksteal --parity-complete $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
