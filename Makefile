PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PAGE = tests/browser/page
# One more than there are cores, since the tests with real servers mostly wait.
WORKERS ?= $(shell expr $$(nproc) + 1)
# A file stays on one worker, which then builds its servers once. tests/conftest.py sets the order.
PYTEST = $(BIN)/pytest -n $(WORKERS) --maxprocesses=8 --dist=loadfile --no-loadscope-reorder

.PHONY: demo test test-fast test-py39 test-this-python test-cluster lint bench
.PHONY: packages packages-check dashboards-check pictures
.PHONY: expected reference dashboards servers test-tools browser-tools clean

demo: $(VENV)/.product servers
	$(BIN)/rusage-exporter demo

test: lint test-tools
	$(PYTEST)

test-fast: $(VENV)/.development test-tools
	$(PYTEST) -m 'not slow'

test-py39:
	python="$$(scripts/find-python 3.9)" && $(MAKE) test-this-python PYTHON="$$python" VENV=.venv-3.9

# What another interpreter can change. mypy knows which functions this one's library lacks.
test-this-python: $(VENV)/.development test-tools
	$(BIN)/mypy
	$(PYTEST) -m 'not any_python'

test-cluster: $(VENV)/.development servers
	$(BIN)/pytest --capture=no --verbose tests/cluster

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: $(VENV)/.development servers
	$(BIN)/python -m tests.benchmarks.node_scrape
	$(BIN)/python -m tests.benchmarks.controller_scale
	$(BIN)/python -m tests.benchmarks.controller_churn
	$(BIN)/python -m tests.benchmarks.controller_start
	$(BIN)/python -m tests.benchmarks.listing
	$(BIN)/python -m tests.benchmarks.prometheus_cost
	$(BIN)/python -m tests.benchmarks.dashboard_cost
	$(BIN)/python -m tests.benchmarks.node_churn
	$(BIN)/python -m tests.benchmarks.node_leak_rules
	$(BIN)/python -m tests.benchmarks.idle_connections
	$(BIN)/python -m tests.benchmarks.heap_scan
	$(BIN)/python -m tests.benchmarks.leak_suspects
	$(BIN)/python -m tests.benchmarks.lost_blocks
	$(BIN)/python -m tests.benchmarks.leak_rules
	$(BIN)/python -m tests.benchmarks.leak_score
	$(BIN)/python -m tests.benchmarks.leak_vmalert

expected: $(VENV)/.development servers
	REWRITE_EXPECTED=1 $(PYTEST) -k 'test_whole_page or test_controller_outputs'

reference: $(VENV)/.development
	$(BIN)/python scripts/write_reference.py

dashboards: $(VENV)/.development
	$(BIN)/python -m scripts.dashboards

packages: $(BIN)/pip
	@packaging/build $(BIN)/python dist

packages-check: packages $(VENV)/.development
	$(BIN)/pytest tests/packages

dashboards-check: $(VENV)/.browser $(PAGE)/dist/index.html servers browser-tools
	$(BIN)/pytest --verbose tests/browser

pictures: $(VENV)/.browser $(PAGE)/dist/index.html servers browser-tools
	REWRITE_PICTURES=1 $(BIN)/pytest tests/browser -k test_picture

$(PAGE)/node_modules/.package-lock.json: $(PAGE)/package-lock.json | browser-tools
	cd $(PAGE) && npm ci --ignore-scripts --loglevel=error

$(PAGE)/dist/index.html: $(PAGE)/node_modules/.package-lock.json $(wildcard $(PAGE)/*.*)
	cd $(PAGE) && node build.mjs

browser-tools:
	@scripts/install-browser-tools

servers:
	@scripts/install-servers

test-tools: servers
	@scripts/install-test-tools

$(BIN)/pip:
	scripts/make-venv "$(PYTHON)" "$(VENV)"

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

$(VENV)/.browser: $(VENV)/.development
	$(BIN)/pip install --quiet --editable '.[dev,browser]'
	@touch $@

clean:
	rm -rf $(PAGE)/node_modules $(PAGE)/dist tests/browser/pictures
	rm -rf .venv .venv-3.9 dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
