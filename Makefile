PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Only what is imported gets compiled, and the tests start many interpreters.
unexport PYTHONDONTWRITEBYTECODE

# Generated classes demand the protobuf that made them, so this is the oldest that we support.
PROTO_TOOLS := grpcio-tools==1.68.0 protobuf==5.28.1

CLUSTER := scripts/cluster.sh $(VENV)/cluster $(BIN)/codeact
OLD_DSPY := $(VENV)/dspy-with-codeact
OLD_DEEPAGENTS := $(VENV)/oldest-deepagents

OLDEST ?= python3.11
NEWEST ?= python3.15
FUZZ_SECONDS ?= 600
EXECUTORS ?= bubblewrap container
PODMAN := unix:///run/codeact/podman.sock
SUITES := env TEST_EVERY_EXECUTOR=1 $(BIN)/pytest -n 2 tests/contract tests/security -k "not pyodide"
ON_A_SERVER := $(BIN)/python -m tests.support.server
QUICK_TESTS := $(BIN)/pytest -n 3 --dist worksteal -m "not long" -k "not pyodide"
# These start servers and guests of their own, so one run is enough.
ONCE := $(patsubst %,--ignore tests/security/test_%.py,stores server e2b)
# Through a server, bubblewrap mounts nothing of the client's and is no child of it.
OF_A_LOCAL_GUEST := $(patsubst %,tests/security/test_%.py,bubblewrap parents probes files credential_files cleanup secrets)

.PHONY: demo docs site test beside-the-image fresh-install warm test-fast test-long test-files test-frameworks test-bubblewrap test-remote test-node test-podman test-gvisor test-cluster test-vm bench-cluster test-browser test-installs eval fuzz chaos soak lint security security-on-bubblewrap bench executor available bubblewrap pyodide git-lfs postgres chromium nginx compilers java engine engine-stop proto

demo: available
	@$(BIN)/python examples/demo.py

# The image takes longest, so all that does not need it is done beside it.
# Many tests wait for a deadline, so three workers suit two cores.
test: $(INSTALLED)
	@$(MAKE) --no-print-directory -j 2 available beside-the-image
	$(BIN)/pytest -n 3 --dist worksteal -m "not long" --ignore tests/unit --ignore tests/logic

beside-the-image:
	@MAKEFLAGS= $(MAKE) --no-print-directory lint site pyodide git-lfs postgres chromium nginx compilers fresh-install test-fast warm security-on-bubblewrap

fresh-install: $(INSTALLED)
	@scripts/install_wheel.sh $(BIN)/python $(VENV)/fresh

# The first import compiles, which takes most of a minute.
warm: $(INSTALLED)
	@$(BIN)/python -m tests.support.warm

test-fast: $(INSTALLED)
	$(BIN)/pytest -n 2 tests/unit tests/logic

test-long: executor bubblewrap pyodide postgres nginx java $(OLD_DSPY)
	CI=true $(BIN)/pytest -n 2 -m long
	CI=true TEST_BUBBLEWRAP=host $(BIN)/pytest -m long tests/security
	CI=true TEST_EVERY_EXECUTOR=1 $(BIN)/pytest -n 2 -m "any_executor and not long" -k pyodide tests/contract

test-files: executor pyodide
	CI=true TEST_EVERY_EXECUTOR=1 FILE_OPERATIONS=10000 $(BIN)/pytest -n 2 --timeout 0 tests/contract/test_write_back.py -k sequence

test-frameworks: executor $(OLD_DEEPAGENTS)
	CI=true $(BIN)/pytest -n 2 -rsx tests/frameworks/test_*.py
	CI=true PYTHONPATH=$(OLD_DEEPAGENTS) $(BIN)/pytest -rsx tests/frameworks/test_deepagents.py

security: available pyodide git-lfs postgres
	$(BIN)/pytest -n 2 tests/security
	@$(MAKE) --no-print-directory security-on-bubblewrap

# Where this machine can have it. In CI, it must.
security-on-bubblewrap: $(INSTALLED)
	@if $(MAKE) --no-print-directory bubblewrap; then \
		TEST_BUBBLEWRAP=host $(QUICK_TESTS) $(OF_A_LOCAL_GUEST) tests/contract/test_bubblewrap_packages.py && \
		TEST_BUBBLEWRAP=host $(ON_A_SERVER) $(QUICK_TESTS) $(ONCE) tests/security; \
	else test -z "$$CI" && echo "NOT TESTED: bubblewrap and Remote" >&2; fi

# The contract suite expects the image's programs and fonts.
test-bubblewrap: bubblewrap pyodide postgres compilers java
	@scripts/engine.sh programs
	CI=true TEST_BUBBLEWRAP=data $(SUITES) --timeout 600

test-remote: bubblewrap pyodide postgres compilers java
	@scripts/engine.sh programs
	CI=true TEST_BUBBLEWRAP=data $(ON_A_SERVER) \
		sh -ec '$(BIN)/codeact verify --executor remote; $(SUITES) --timeout 600'

test-node: available
	npm ci --prefix tests/e2b/node --no-audit --no-fund
	CI=true $(BIN)/pytest tests/e2b/node/test_node.py

test-podman: $(INSTALLED)
	@scripts/engine.sh podman $(BIN)/python
	@DOCKER_HOST=$(PODMAN) $(BIN)/codeact build
	CI=true TEST_ENGINE=$(PODMAN) $(SUITES)

test-gvisor: executor
	@scripts/engine.sh gvisor $(BIN)/python
	CI=true TEST_RUNTIME=runsc $(SUITES)

test-cluster: executor nginx
	CI=true SERVER_IMAGE=$$($(BIN)/python -m tests.support.server_image) $(CLUSTER) sh -ec '$(BIN)/codeact verify --executor kubernetes; $(SUITES) tests/cluster/*.py'

test-vm: engine
	scripts/vm/run.sh $(VENV)/vm $(BIN)/python

bench-cluster: executor
	$(CLUSTER) $(BIN)/python -m benchmarks.pods

test-installs:
	scripts/check_installs.sh $(OLDEST) $(NEWEST)

test-browser: executor pyodide site postgres chromium
	CI=true $(BIN)/pytest tests/browser/test_report.py tests/agents/test_chat_app.py

eval: available
	$(BIN)/python -m benchmarks.eval $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet --require-hashes -r tests/fuzz/atheris.lock
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS)

chaos: executor bubblewrap pyodide postgres
	CI=true $(BIN)/pytest -sv tests/chaos/test_kills.py tests/chaos/test_workers.py

# A process for each, or an idle parent's end would hide another executor's leak.
soak: executor bubblewrap
	for executor in $(EXECUTORS); do $(BIN)/python -m benchmarks.soak $$executor || exit; done
	$(BIN)/python -m benchmarks.judge_soak
	$(BIN)/python -m benchmarks.server_soak

bench: executor bubblewrap pyodide postgres $(VENV)/peers/.installed
	$(BIN)/python -m benchmarks

docs: $(INSTALLED)
	$(BIN)/python -m scripts.docs.reference
	@$(MAKE) --no-print-directory site
	@echo "codeact: the site is in build/site. To read it: python3 -m http.server -b 127.0.0.1 -d build/site" >&2

site: $(VENV)/zensical/.installed
	$(BIN)/python -m scripts.docs.site $(VENV)/zensical/bin/zensical

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

executor: engine
	@$(BIN)/codeact build

# The container where this machine can have one. In CI, it must.
available: $(INSTALLED)
	@scripts/engine.sh start $(BIN)/python && $(BIN)/codeact build || \
		{ test -z "$$CI" && echo "codeact: going on without the container, on Pyodide" >&2; }

bubblewrap: $(INSTALLED)
	@scripts/engine.sh bubblewrap
	@$(BIN)/codeact doctor --executor bubblewrap

pyodide: $(INSTALLED)
	@$(BIN)/codeact build --executor pyodide

# The tests use the real ones. In CI, they must.
git-lfs postgres chromium nginx compilers java:
	@scripts/engine.sh $@ || test -z "$$CI"

engine: $(INSTALLED)
	@scripts/engine.sh start $(BIN)/python

engine-stop:
	@scripts/engine.sh stop

proto: $(INSTALLED)
	$(BIN)/python -m venv $(VENV)/proto
	$(VENV)/proto/bin/pip install --quiet $(PROTO_TOOLS)
	$(VENV)/proto/bin/python scripts/generate_proto.py

$(OLD_DSPY): tests/integrations/dspy-with-codeact.lock
$(OLD_DEEPAGENTS): tests/frameworks/oldest-deepagents.lock
$(OLD_DSPY) $(OLD_DEEPAGENTS): | $(INSTALLED)
	@rm -rf $@
	@$(BIN)/pip install --quiet --require-hashes --no-deps --target $@ -r $^

$(VENV)/peers/.installed: benchmarks/peers/requirements.lock
$(VENV)/zensical/.installed: scripts/docs/zensical.lock
$(VENV)/peers/.installed $(VENV)/zensical/.installed: | $(INSTALLED)
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --require-hashes --no-deps -r $^
	@touch $@

$(INSTALLED): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "codeact needs Python 3.11 or later: make PYTHON=python3.12 ..." >&2; exit 1; }
	@echo "codeact: installing the Python dependencies into $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@scripts/install.sh $(BIN)/python
	@$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
