# Needs Rust, a C compiler and Python 3.11 or later. Everything else goes into .venv.
#
# Every cargo command uses the release profile and the whole workspace, so that the dependencies,
# libhdf5 above all, are compiled once.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export VIRTUAL_ENV := $(CURDIR)/.venv
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
CARGO_FLAGS := --release --workspace --locked

.PHONY: demo test lint bench build clean

demo: build .venv/demo.done
	$(BIN)/python examples/demo.py

test: build .venv/test.done
	cargo test $(CARGO_FLAGS) --no-fail-fast --config .ci/overflow-checks.toml
	$(BIN)/python -m pytest

lint: .venv/test.done
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# For example: make bench ARGS="--rows 1e6 --workloads half sum"
bench: build .venv/bench.done
	$(BIN)/python benchmarks/race.py $(ARGS)

build: .venv/tools.done
	@echo "Building h5table. The first build compiles libhdf5 and Arrow, and takes some minutes."
	$(PIP) --no-build-isolation --editable .

clean:
	rm -rf .venv target fuzz/target python/h5table/plugins python/h5table/*.so

.venv/tools.done:
	$(PYTHON) -m venv .venv
	$(PIP) "maturin>=1.9,<2" "cmake>=3.26"
	touch $@

# Installs the extra of that name.
.venv/%.done: pyproject.toml | build
	$(BIN)/python -c "import tomllib; \
	project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*project['optional-dependencies']['$*'], sep='\n')" > .venv/$*.txt
	$(PIP) --requirement .venv/$*.txt
	touch $@
