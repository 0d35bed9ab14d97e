PYTHON ?= python3
BIN := .venv/bin
KERNELS := src/stoker/backends/native/kernels
C_FILES := $(wildcard $(KERNELS)/*.[ch] $(KERNELS)/isa/*.[ch])
# Installing compiles the kernels.
RECIPE := pyproject.toml constraints.txt hatch_build.py $(KERNELS)/build.py $(C_FILES)
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: run test pytest check setup

run: .venv/installed
	$(BIN)/stoker serve $(ARGS)

# The linters use one core, so they run while the tests are starting.
test: setup
	@$(MAKE) --no-print-directory --jobs 2 check pytest

# The tests start hundreds of processes, which would each compile the source where Python saves no bytecode.
pytest: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

check: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES) $(wildcard tests/kernels/*.[ch])
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed-for-tests

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stoker needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: $(RECIPE) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-for-tests: $(RECIPE) | $(BIN)/pip
	$(INSTALL) '.[cluster,dev,gguf,otel,postgres,torch]'
	@touch $@ .venv/installed
