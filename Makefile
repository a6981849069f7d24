PYTHON ?= python3
NEWEST ?= python3.15
BIN := .venv/bin

.PHONY: demo test newest lint docs wheel benchmark constraints

demo: .venv/ready
	$(BIN)/python examples/demo.py

test: .venv/ready
	$(BIN)/pytest -q -n auto

newest:
	scripts/test_on.sh $(NEWEST)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, as pages in build/manual/site.
docs: .venv/ready
	$(BIN)/python scripts/build_docs.py

wheel: .venv/ready
	scripts/check_install.sh wheel

benchmark: .venv/ready
	benchmarks/install_peers.sh
	$(BIN)/python benchmarks/speed.py

# Pins that still fit are kept. To take the newest of everything: make constraints UPGRADE=--upgrade
constraints:
	uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate $(UPGRADE) \
		--custom-compile-command "make constraints" --output-file constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
