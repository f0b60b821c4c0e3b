PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
# tests/conftest.py assigns the groups.
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-integration test-node-install test-wheel bench lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m recsys.kernels.precompile
	touch $@

demo: install
	$(BIN)/python cli.py sweep --out runs/demo
	$(BIN)/python cli.py recommend runs/demo --user u000007 --k 5 --explain

# In collection order the smoke tests start first. By default the files with the most tests would.
test: install
	$(PYTEST) --no-loadscope-reorder -m "smoke or not integration"

# The smoke tests are left to `make test`.
test-integration: install
	$(PYTEST) tests/integration -m "not smoke and not node_install"

test-node-install: install
	$(BIN)/python -m pytest -m node_install

# The environment is deleted afterwards, unless WHEEL_VENV names a new directory to keep it in.
test-wheel:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; trap exit INT TERM; \
	venv=$(or $(WHEEL_VENV),$$scratch/venv); mkdir "$$venv"; \
	$(PYTHON) -m venv "$$venv"; \
	"$$venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	"$$venv/bin/pip" install --quiet --constraint constraints.txt "$$scratch"/*.whl; \
	"$$venv/bin/python" -I tests/support/check_wheel.py

bench: install
	for name in ingest train-base train-fused iegcn ibtm sweep serve hybrid; do \
	  $(BIN)/python -m benchmarks $$name $(OPTIONS) || exit; echo; \
	done

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
