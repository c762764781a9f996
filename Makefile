PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-integration lint bench

demo: $(VENV)/.installed
	$(BIN)/markov demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-integration: $(VENV)/.installed-dev .servers/kafka/.installed
	$(BIN)/pytest -q tests/integration

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two variables would hold the peers' BLAS to an older processor's kernels.
bench: $(VENV)/.installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	@command -v $(PYTHON) > /dev/null || { echo "$(PYTHON) is needed; or name one: make PYTHON=path"; exit 1; }
	$(PYTHON) -m venv $(VENV)

.servers/kafka/.installed: tests/integration/kafka-pom.xml
	@command -v mvn > /dev/null || { echo "Java and Maven are needed to run Kafka"; exit 1; }
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
