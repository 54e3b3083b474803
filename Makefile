PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu lint docs install-check lowest newest

demo: .venv/installed
	$(BIN)/torsor demo

test: lint docs
	$(BIN)/pytest -n 2 --dist worksteal

# This uses the environment that it is run in, whose torch must see a GPU.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'This torch sees no GPU.'"
	$(PYTHON) -m pytest -m cuda -n 6
	$(PYTHON) -m benchmarks.layers.gpu
	$(PYTHON) -m benchmarks.views.training

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

install-check lowest newest:
	PYTHON=$(PYTHON) .ci/$@

# torch goes in first and pinned, so that no other package picks a build for it.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
