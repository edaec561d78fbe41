PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/repdiag train --teacher pedagogical --he-reg 0.1 --out runs/first
	$(BIN)/repdiag analyze runs/first
	@echo "Open $(CURDIR)/runs/first/report.html in a browser."

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-gpu: install
	$(BIN)/python scripts/check_gpu.py
