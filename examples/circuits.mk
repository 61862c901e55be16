# Real circuit tools check our vectors. Needs Node 20 or newer.

circuit-tools: examples/node_modules/.installed $(VENV)/ezkl-installed

test-circuits: circuit-tools
	$(BIN)/python -m pytest -q -m circuits

examples/node_modules/.installed: examples/package.json
	cd examples && npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

$(VENV)/ezkl-installed: $(VENV)/installed
	$(BIN)/python -m pip install --quiet ezkl==23.0.5
	touch $@
