PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-real lint gpu check-install

demo: .venv/installed
	mkdir -p build
	$(BIN)/trtmend convert models/preprocess.onnxtxt -o build/preprocess.engine \
		--dim batch=1:1:4 --dim height=16:480:1080 --dim width=16:640:1920

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m "not real_models"

test-real: .venv/installed-dev
	$(BIN)/pytest -q -m real_models

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: .venv/installed-gpu
	$(BIN)/python scripts/gpu_report.py

check-install: .venv/installed-dev
	$(BIN)/python scripts/check_install.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps tritonclient  # only its schema is read, and it would hold ml_dtypes back
	touch $@

.venv/installed-gpu: .venv/installed-dev
	extras=$$($(BIN)/python scripts/gpu_report.py --extras) && $(BIN)/pip install --quiet --editable ".[$$extras]"
	touch $@
