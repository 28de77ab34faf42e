# The interpreter that creates .venv, as in `make test PYTHON=python3.12`.
PYTHON ?= python3
# Extra arguments for pytest or the benchmark, as in `make bench ARGS="--only manywheel floor"`.
ARGS ?=

BIN := .venv/bin
STAMP := .venv/.installed
LOWEST := .cache/lowest
EXAMPLE := examples/saxpy

.PHONY: help setup demo test test-lowest test-real test-edits test-gpu lint docs catalog workflows branch-cut bench bench-build scale fuzz corpus survey elflint adopt clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

setup: $(STAMP) ## Create .venv, with manywheel and the development tools

$(STAMP): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@

demo: $(STAMP) ## Build, repair and test examples/saxpy without a container, then write the workflows
	$(BIN)/manywheel run --image none \
		"py$$($(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")')-cpu-$$(uname -m)"
	$(BIN)/manywheel workflows

test: $(STAMP) ## Run the tests; if some skip, ci/install-toolchains.sh installs what they need
	$(BIN)/python ci/fetch_inputs.py test
	$(BIN)/pytest -n auto $(ARGS)

test-lowest: $(STAMP) ## Run the tests with the oldest dependencies that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --seed --python $(PYTHON) $(LOWEST)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(LOWEST) -e '.[dev]'
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --extra s3 pyproject.toml \
		| $(BIN)/uv pip install --quiet --compile-bytecode --python $(LOWEST) -r -
	$(LOWEST)/bin/python ci/fetch_inputs.py test
	$(LOWEST)/bin/pytest -n auto $(ARGS)

test-real: $(STAMP) ## Run the tests on CUDA torch, which download about 6 GB
	$(BIN)/python ci/fetch_inputs.py test large
	$(BIN)/pytest -m large $(ARGS)

test-edits: $(STAMP) ## Run edited binaries of every linker after many sequences of strip, objcopy and patchelf
	$(BIN)/pytest -n auto -m "" tests/elf/test_later_tools.py $(ARGS)

test-gpu: $(STAMP) ## Run the tests that need an NVIDIA GPU
	$(BIN)/python ci/fetch_inputs.py test
	$(BIN)/pytest -m gpu $(ARGS)

lint: $(STAMP) ## Check style, types, import layers and shell scripts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	if command -v shellcheck >/dev/null; then shellcheck .ci/run ci/*.sh; else echo "skipped: no shellcheck"; fi

docs: $(STAMP) ## Write the generated reference pages, the config's schema and the API's type hints
	$(BIN)/python ci/options_pages.py
	$(BIN)/python ci/findings_page.py
	$(BIN)/python ci/libraries_page.py

catalog: $(STAMP) ## Update the built-in list of torch's builds from the indexes; ARGS=--pypi-only
	$(BIN)/python ci/update_catalog.py $(ARGS)

workflows: $(STAMP) ## Write .github/workflows from ci/manywheel.yml
	$(BIN)/manywheel workflows

branch-cut: $(STAMP) ## Cut a release branch, as in `make branch-cut VERSION=2.14 ARGS=--dry-run`
	$(if $(VERSION),,$(error name the series, as in `make branch-cut VERSION=2.14`))
	$(BIN)/manywheel release cut $(VERSION) $(ARGS)

bench: $(STAMP) ## Time a repair of torch beside auditwheel, and check the speed targets
	$(BIN)/python ci/fetch_inputs.py bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-build: $(STAMP) ## Time a CUDA lane of four Pythons beside a plain loop and cibuildwheel; takes hours
	$(BIN)/python -m benchmarks.lanes $(ARGS)

scale: $(STAMP) ## Measure how time and memory grow with a wheel's size; needs 20 GB of disk
	$(BIN)/python -m benchmarks.scale $(ARGS)

fuzz: $(STAMP) ## Fuzz each parser with atheris for a minute, as in ARGS="elf --seconds 600"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check atheris
	$(BIN)/python -m fuzz $(ARGS)

corpus: $(STAMP) ## Test check and repair on published wheels; downloads about 400 MB
	$(BIN)/python -m corpus $(ARGS)

survey: $(STAMP) ## Check over 300 published wheels beside three other checkers; downloads 1.4 GB
	$(BIN)/python -m corpus.survey $(ARGS)

elflint: $(STAMP) ## Edit every ELF file of those wheels, and compare what eu-elflint says before and after
	$(BIN)/python -m corpus.edits $(ARGS)

adopt: $(STAMP) ## Take four real projects from `init` to tested wheels, in the images of ci/make-images.sh
	$(BIN)/python -m adopt $(ARGS)

clean: ## Remove what was built; keep .venv and the downloads in .cache
	rm -rf build dist wheelhouse .manywheel .cache/raw .cache/bench* $(addprefix $(EXAMPLE)/,build dist wheelhouse *.egg-info)
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find adopt benchmarks ci corpus examples fuzz manywheel tests -name __pycache__ -prune -exec rm -r {} +
