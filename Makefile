ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif

.PHONY: demo test docs bench

demo: .venv/installed-plain
	$(BIN)/python examples/stereo.py out/stereo.png
	$(BIN)/python examples/learn_shapes.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 -q

docs: .venv/installed-docs
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . out/site
	@echo "open out/site/index.html"

# `make bench ONLY="grids map"` runs those tables alone. The benchmarks need Linux.
bench: .venv/installed-bench
	$(BIN)/pip install --quiet --no-deps pgmax  # its own pins no longer resolve
	$(BIN)/python -m benchmarks $(ONLY)

.venv/installed-%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.$(if $(filter plain,$*),,[$*])'
	touch $@
