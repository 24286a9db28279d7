PYTHON ?= python3
# The project is tested with this release. A PyTorch that .venv already has is left alone.
TORCH ?= torch==2.13.0
# On Linux, PyPI has only the CUDA build, of several gigabytes. With no GPU, and no index of your own, take the CPU build.
torch_index = [ "$$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1 \
	|| .venv/bin/pip config list | grep -E 'index|find-links' >/dev/null || echo --index-url https://download.pytorch.org/whl/cpu
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test quick lint benchmark

run: .venv/installed
	.venv/bin/dagster asset materialize --select final_embedding

# A third worker uses the time in which the others wait for servers.
test: .venv/installed-dev
	.venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

quick: .venv/installed-dev
	.venv/bin/pytest -n 2 tests/unit

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: .venv/installed-benchmarks
	.venv/bin/python -m benchmarks $(if $(DATA),--data $(DATA))

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --upgrade pip
	.venv/bin/pip show --quiet torch 2>/dev/null || .venv/bin/pip install --quiet $(TORCH) $$($(torch_index))
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	.venv/bin/pip install --quiet --editable ".[$*]"
	touch $@
