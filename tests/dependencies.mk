# Checks the ranges of versions that pyproject.toml declares.

.PHONY: test-lowest test-torch

LOWEST := build/lowest
DEPENDENCIES := tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest -q tests/release/test_releases.py tests/release/test_pickles.py \
		tests/runtime/test_weights.py

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) -c 'import tomllib; print("\n".join($(DEPENDENCIES)).replace(">=", "=="))' \
		> $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --constraint $(LOWEST)/constraints.txt \
		--editable ".[generate,testing]" onnxruntime pytest
	touch $@

test-torch: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --dry-run --ignore-installed ".[generate,export]" torch==2.13.0
