BIN := .venv/bin
# One more than two cores, since many tests wait.
WORKERS := 3
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
WAYS := root,delegated,plain,setups
# The tests start hundreds of interpreters, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full test-protections test-cgroup2 soak bench lint stubs setup setup-dev

demo: setup
	@$(BIN)/python examples/demo.py

test: setup-dev
	$(PYTEST) -m "not full" $(TESTS)

test-full: setup-dev
	$(PYTEST) $(TESTS)

test-protections: setup-dev
	$(BIN)/python tests/protections/run.py $(SWITCHES)

test-cgroup2: setup-dev
	$(BIN)/python tests/hosts/guest.py tests/hosts/cgroup2.sh $(WAYS) $(TESTS)

soak: setup-dev
	PYTHONPATH=tests $(BIN)/python -m soak $(SOAK)

bench: setup-dev
	@status=0; \
	$(BIN)/python benchmarks/bench.py $(BENCH) || status=1; \
	for script in $(wildcard benchmarks/agents.py benchmarks/stores.py); do \
	  echo; $(BIN)/python $$script || status=1; \
	done; \
	exit $$status

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy sdk/toolcell executor_server
	@# Each harness is a program of its own, and they share file names.
	for folder in python javascript typescript lua; do \
	  MYPYPATH=executor_server $(BIN)/mypy runtimes/$$folder || exit; \
	done

stubs: setup-dev
	scripts/stubs.sh sdk

setup:
	@scripts/setup.sh server,data,yaml

setup-dev:
	@scripts/setup.sh server,data,dev
