PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-long test-wheel coverage lint docs tutorial

demo: .venv/installed
	$(BIN)/manymaps demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

test-wheel: .venv/installed-dev
	$(BIN)/pytest -m long 'tests/test_install.py::test_a_wheel_is_whole_and_runs_the_demo[checkout]'

coverage: .venv/installed-dev
	$(BIN)/coverage run -m pytest
	$(BIN)/coverage report

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

tutorial: .venv/installed
	$(BIN)/python docs/tools/tutorial.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[docs]'
	touch $@ .venv/installed
