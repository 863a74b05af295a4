ENV := .conda
BIN := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
# sklearn-compat would hold scikit-learn back, and the tests are to run on the newest.
SAMPLERS := --no-deps imbalanced-learn sklearn-compat
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: env demo test lint docs validity bench quality

env: $(ENV)/.installed

$(ENV)/.created: environment.yml
	@test -n "$(CONDA)" || { echo "Put micromamba, mamba or conda on PATH first." >&2; exit 1; }
	rm -rf $(ENV)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(ENV)" --file environment.yml
	touch $@

$(ENV)/.runs: $(ENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(ENV)/.extended: $(ENV)/.created environment-dev.yml
	CONDA_ALWAYS_YES=true "$(CONDA)" env update --quiet --prefix "$(CURDIR)/$(ENV)" --file environment-dev.yml
	touch $@

$(ENV)/.installed: $(ENV)/.extended pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip install --quiet $(SAMPLERS)
	touch $@ $(ENV)/.runs

demo: $(ENV)/.runs
	@$(BIN)/betasets demo

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/Rscript -e 'found <- lintr::lint_dir("rlib"); print(found); quit(status = length(found) > 0)'

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

docs: env
	$(BIN)/python docs/site/build.py

validity: env
	$(BIN)/pytest --numprocesses 2 -m slow

bench: env
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.width
	$(BIN)/python -m benchmarks.shortcuts

quality: env
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.arena tables
	$(BIN)/python -m benchmarks.arena simulations
