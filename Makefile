PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Stubs demand the versions that generated them, so these are the oldest that we support.
PROTO_TOOLS := grpcio-tools==1.68.0 protobuf==5.28.1

.PHONY: demo test lint security bench executor engine engine-stop proto

demo: executor
	@$(BIN)/python examples/demo.py

test: lint executor
	$(BIN)/pytest -n 2

security: executor
	$(BIN)/pytest -n 2 tests/security

bench: executor
	$(BIN)/python -m benchmarks

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

executor: engine
	@$(BIN)/codeact build

engine: $(INSTALLED)
	@scripts/engine.sh start $(BIN)/python

engine-stop:
	@scripts/engine.sh stop

proto: $(INSTALLED)
	$(BIN)/python -m venv $(VENV)/proto
	$(VENV)/proto/bin/pip install --quiet $(PROTO_TOOLS)
	$(VENV)/proto/bin/python scripts/generate_proto.py

$(INSTALLED): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "codeact needs Python 3.11 or later: make PYTHON=python3.12 ..." >&2; exit 1; }
	@echo "codeact: installing the Python dependencies into $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --require-hashes --no-deps -r requirements-dev.lock
	@$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
