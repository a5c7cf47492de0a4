PYTHON ?= python$(shell cat .python-version)
SHAPES ?= paper
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test test-manual test-wheel docs lint types package gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/knntune search demo --out runs/demo

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile

test-manual: $(READY)
	$(BIN)/pytest -q -m manual tests/test_manual.py

test-wheel: $(READY)
	tests/wheel.sh

docs: $(READY)
	$(BIN)/python docs/settings.py

lint: $(READY) types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: package
	MYPYPATH=build/typing $(BIN)/mypy -p knntune

# The folders install as one package. This shows them as one without installing.
package:
	mkdir -p build/typing/knntune
	ln -sfn $(abspath $(wildcard api/*.py) cli results search spaces trainables) build/typing/knntune/

# On a GPU machine whose python3, 3.12 or later, has torch, transformers, peft, pyarrow and pytest.
# It needs no network and no install.
gpu: PYTHON = python3
gpu: package
	PYTHONPATH=build/typing $(PYTHON) -m pytest -q --noconftest tests/model/test_device.py
	PYTHONPATH=build/typing $(PYTHON) -m benchmarks.speed --json --random $(SHAPES)

-include tests/cluster/targets.mk
