VERSION := $(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready
# A shell test of whether the interpreter $(1) is of that version.
fits = $(1) -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
PYTHON ?= $(shell for python in python$(VERSION) python3 "$$(uv python find --system $(VERSION) 2>/dev/null)"; \
	do $(call fits,"$$python") && echo "$$python" && break; done)
STALE := $(shell $(call fits,$(BIN)/python) || echo .venv)

.PHONY: $(STALE) install demo test test-slow test-gpu lint bench wheel reference

# Made again if another Python made it.
.venv:
	$(if $(shell $(call fits,"$(PYTHON)") && echo yes),,$(error Needs Python $(VERSION): get it with `uv python install $(VERSION)` or from python.org, or name it with `make PYTHON=PATH`))
	"$(PYTHON)" -m venv --clear .venv

$(READY): pyproject.toml $(STALE)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

install: $(READY)

demo: $(READY)
	$(BIN)/deconfound demo

test: $(READY)
	$(BIN)/pytest -m 'not slow and not gpu' -n 2

test-slow: $(READY)
	$(BIN)/pytest -m slow -n 2 --dist loadfile

test-gpu: $(READY)
	$(BIN)/pytest -m gpu -rs --capture=no

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

# With the versions that were tested here, for every node to install.
wheel: $(READY)
	rm -f dist/deconfound-*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python -m pip list --format=freeze --exclude-editable | sed 's/+.*//' > dist/constraints.txt
	$(BIN)/python -c 'import platform; print(platform.python_version())' > dist/python-version

reference: $(READY)
	$(BIN)/python -m docs.reference > docs/job-file.md
