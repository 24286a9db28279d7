PYTHON ?= python3
# The CPU build of this release is what the project is tested with. For a GPU, install your own build first.
TORCH ?= torch==2.13.0
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test lint benchmark

run: .venv/installed
	.venv/bin/dagster asset materialize --select final_embedding

test: .venv/installed-dev
	.venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: .venv/installed-benchmarks
	.venv/bin/python -m benchmarks $(if $(DATA),--data $(DATA))

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip show --quiet torch 2>/dev/null || .venv/bin/pip install --quiet $(TORCH)
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	.venv/bin/pip install --quiet --editable ".[$*]"
	touch $@
