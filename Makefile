PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo docs test test-fast test-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/repdiag train --teacher pedagogical --he-reg 0.1 --out runs/first
	$(BIN)/repdiag analyze runs/first
	@echo "Open $(CURDIR)/runs/first/report.html in a browser."

docs: install
	$(BIN)/python scripts/docs_site.py
	$(BIN)/zensical build --strict --clean
	@echo "Open $(CURDIR)/build/site/index.html in a browser."

test: install docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-fast: install
	$(BIN)/pytest -m "not slow" --numprocesses auto --dist loadfile

test-gpu: install
	$(BIN)/python scripts/check_gpu.py
