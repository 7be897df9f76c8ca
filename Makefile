PYTHON ?= python3
BIN := .venv/bin
HARBOR ?= .venv/harbor
HARBOR_PYTHON ?= 3.12
SEED ?= $(strip $(shell od -An -N2 -tu2 /dev/urandom))
PYTEST = $(BIN)/pytest --numprocesses auto --dist loadgroup --shuffle $(SEED)

.PHONY: install demo test test-fast bench bench-inspect bench-frameworks bench-harbor bench-gateway lint lock

install: .venv/.installed
	@sh tools/install_bubblewrap.sh

.venv/.installed: pyproject.toml requirements.lock
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q vero
	touch $@

demo: install
	$(BIN)/vero demo

test: install
	$(PYTEST)

test-fast: install
	$(PYTEST) -m 'not slow'

bench: bench-inspect bench-frameworks bench-harbor bench-gateway

bench-gateway: install
	$(BIN)/python -m tools.bench_gateway
	$(BIN)/python -m tools.bench_in_flight

bench-inspect: install
	$(BIN)/python tools/bench_speed.py

bench-frameworks: install
	$(BIN)/python -m tools.bench_frameworks

bench-harbor: install $(HARBOR)/bin/harbor
	$(BIN)/python -m tools.bench_harbor $(HARBOR)

$(HARBOR)/bin/harbor: | install
	$(BIN)/uv venv --quiet --clear --python $(HARBOR_PYTHON) $(HARBOR)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(HARBOR) harbor

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
