PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LAYERS := fixedpoint engine tensor ops runtime proofs vectors receipts cli

.PHONY: demo test test-tunings test-arm test-windows circuit-tools test-circuits reference lint format bench clean

demo: $(VENV)/installed
	$(BIN)/python examples/digits/demo.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n auto -m "not circuits"

test-tunings: $(VENV)/installed
	$(BIN)/python tests/machines/tunings.py

test-arm: $(VENV)/installed
	PYTHON=$(BIN)/python tests/machines/arm.sh "-m fixtensor selftest" tests/machines/same_text.py \
		"tests/machines/tunings.py neoverse-n1" "tests/machines/tunings.py neoverse-v2"

test-windows: $(VENV)/installed
	$(BIN)/python tests/machines/same_files.py build/files/linux
	PYTHON=$(BIN)/python tests/machines/windows.sh "-m fixtensor selftest" tests/machines/same_text.py \
		"tests/machines/same_files.py build/files/windows build/files/linux" tests/machines/windows_only.py

bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[bench,export]"
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/commands.py
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/operators.py

reference: $(VENV)/installed
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs/reference build/reference

# mypy and import-linter cannot follow the package-dir mapping, so they read an assembled copy.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/assembled && mkdir -p build/assembled
	cp -Rp api build/assembled/fixtensor && cp -Rp $(LAYERS) build/assembled/fixtensor
	$(BIN)/python -m mypy build/assembled/fixtensor
	PYTHONPATH=build/assembled $(BIN)/lint-imports --no-cache

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

clean:
	rm -rf build dist *.egg-info

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

include examples/circuits.mk
include tests/dependencies.mk
