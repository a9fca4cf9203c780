# Each target builds its own environment under .venv, from the extra of the same name in pyproject.toml.

# Prefer 3.14, on which every test runs. The fallbacks start outside the checkout, where .python-version cannot make a
# version manager reject them.
PRINT_EXECUTABLE = -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python3.14 $(PRINT_EXECUTABLE) || (cd / && { python3 $(PRINT_EXECUTABLE) || python3.15 $(PRINT_EXECUTABLE); }))

.PHONY: test lint format demo clean

test: .venv/test/.installed
	.venv/test/bin/python -m pytest -q -rs --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/lint/.installed
	.venv/lint/bin/ruff check .
	.venv/lint/bin/ruff format --check .
	.venv/lint/bin/mypy
	.venv/lint/bin/lint-imports

format: .venv/lint/.installed
	.venv/lint/bin/ruff check --fix-only .
	.venv/lint/bin/ruff format .

demo: .venv/demo/.installed
	@sh examples/penguins.sh .venv/demo build/demo

clean:
	rm -rf .venv build dist

# Byte-compiling every installed module takes longer than the install, and most are never imported.
.venv/%/.installed: pyproject.toml
	$(or $(PYTHON),$(error Hornbeam requires Python 3.14 or later; set PYTHON to its path)) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	touch $@
