PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-py39 test-cluster lint bench expected reference dashboards servers clean

demo: $(VENV)/.product servers
	$(BIN)/rusage-exporter demo

test: lint servers
	@scripts/install-test-tools
	$(BIN)/pytest

test-py39:
	python="$$(scripts/find-python 3.9)" && $(MAKE) test PYTHON="$$python" VENV=.venv-3.9

test-cluster: $(VENV)/.development servers
	$(BIN)/pytest --capture=no --verbose tests/cluster

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.development servers
	$(BIN)/python -m tests.benchmarks.node_scrape
	$(BIN)/python -m tests.benchmarks.controller_scale
	$(BIN)/python -m tests.benchmarks.controller_churn
	$(BIN)/python -m tests.benchmarks.prometheus_cost
	$(BIN)/python -m tests.benchmarks.node_churn
	$(BIN)/python -m tests.benchmarks.idle_connections
	$(BIN)/python -m tests.benchmarks.leak_suspects
	$(BIN)/python -m tests.benchmarks.leak_rules

expected: $(VENV)/.development servers
	REWRITE_EXPECTED=1 $(BIN)/pytest -k 'test_whole_page or test_controller_outputs'

reference: $(VENV)/.development
	$(BIN)/python scripts/write_reference.py

dashboards: $(VENV)/.development
	$(BIN)/python -m scripts.dashboards

servers:
	@scripts/install-servers

$(BIN)/pip:
	scripts/make-venv "$(PYTHON)" "$(VENV)"

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

clean:
	rm -rf .venv .venv-3.9 dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
