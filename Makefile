PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES := $(wildcard ncjax/engines/native/*.[ch])
C_CHECKS := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wno-unused-function -Werror -fsyntax-only
BUILT_FROM := pyproject.toml hatch_build.py $(C_FILES)
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# Many tests start a new Python, which would compile every import again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs notebooks benchmark figures wheels

demo: $(VENV)/.base
	$(BIN)/ncjax reproduce table1 --out results

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check --python $(VENV)
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run -Werror $(C_FILES)
	@# Each file must compile alone.
	for file in $(C_FILES); do \
	    $(CC) $(C_CHECKS) -include $$file -x c /dev/null || exit; \
	done

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

notebooks: $(VENV)/.test $(VENV)/.docs
	$(BIN)/python -m nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False notebooks/*.ipynb

benchmark: $(VENV)/.base
	$(BIN)/python -m benchmarks

# All that the manual's figures come from, into results/. It then replaces the manual's charts.
figures: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks all
	for chart in docs/images/*.png; do cp results/$$(basename $$chart) $$chart || exit; done

# Zig cross-compiles the kernel, so any one machine builds them all.
wheels: $(VENV)/.test
	for platform in $$($(BIN)/python -c 'import hatch_build; print(*hatch_build.PLATFORMS)'); do \
	    NCJAX_PLATFORM=$$platform $(BIN)/python -m pip wheel -q --no-deps --wheel-dir dist . || exit; \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

# uv fetches the dependencies while the kernel builds, in under half of pip's time.
$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.benchmarks: $(VENV)/.%: $(BUILT_FROM) | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv pip install -q --python $(VENV) --reinstall-package ncjax -e '.[$*]'
	@touch $@ $(VENV)/.base
