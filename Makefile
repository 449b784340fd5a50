# With PYTHON=python3, a target uses that environment as it is and installs nothing.
ifeq ($(origin PYTHON),command line)
SETUP :=
else
PYTHON := .venv/bin/python
SETUP := .venv/installed
endif

export PYTHONPATH := $(CURDIR)/kernels$(if $(PYTHONPATH),:$(PYTHONPATH))

CHAPTERS ?= $(wildcard chapters/*.ipynb)
RECORDS ?=
JOBS ?= auto
PYTHONS ?= python3.11 python3.13
ENVIRONMENTS ?= .environments

.PHONY: book test test-installs test-versions lint record stale chapters figures

# SITE_URL and REPOSITORY_URL say where it will be published. Without them it refers to this folder.
book: $(SETUP)
	rm -rf _build
	$(PYTHON) -c 'from jupyter_book.cli.main import main; main()' build . --warningiserror --keep-going
	@echo "The book starts at _build/html/index.html"

# The chapters, and the tests that time the card, go one at a time: each needs it to itself.
test: $(SETUP)
	$(PYTHON) -m pytest --numprocesses=$(JOBS) --dist=worksteal -m "not installs and not alone" tests kernels
	$(PYTHON) -m pytest -m alone tests
	$(PYTHON) -m pytest --nbval chapters

# As a reader would, in new environments of each of PYTHONS. It downloads gigabytes.
test-installs: $(SETUP)
	PYTHONS="$(PYTHONS)" $(PYTHON) -m pytest -m installs tests/test_installs.py

# The unit tests on other versions than requirements.txt pins, each set in an environment of its own.
# `make test-on-floors` runs one set. Delete its folder in ENVIRONMENTS to resolve it again.
test-versions: test-on-newest test-on-floors test-on-colab

test-on-%: $(ENVIRONMENTS)/%/installed
	$(<D)/bin/python -m pytest --numprocesses=$(JOBS) --dist=worksteal -m "not installs and not alone" tests kernels

UV = $(PYTHON) -m uv
UV_INSTALL = $(UV) pip install --quiet --python $(@D)
# What is installed by now stays as it is, while the tests' own tools are added.
ADD_TEST_TOOLS = $(UV) pip freeze --python $(@D) --exclude-editable > $(@D)/versions.txt \
	&& $(UV_INSTALL) --constraints $(@D)/versions.txt --group test && touch $@

$(ENVIRONMENTS)/newest/installed: pyproject.toml | $(SETUP)
	$(UV) venv --clear --python 3.13 $(@D)
	$(UV_INSTALL) --editable ".[cuda13,notebooks]"
	$(ADD_TEST_TOOLS)

# The oldest Python, CUDA and packages that pyproject.toml allows.
$(ENVIRONMENTS)/floors/installed: pyproject.toml | $(SETUP)
	$(UV) venv --clear --python 3.11 $(@D)
	$(UV_INSTALL) --resolution lowest-direct --requirements pyproject.toml --extra cuda12 --extra notebooks
	$(UV_INSTALL) --no-deps --editable .
	$(ADD_TEST_TOOLS)

# What Colab comes with, and then only the upgrades that a notebook's first cell would make.
$(ENVIRONMENTS)/colab/installed: pyproject.toml tests/colab.txt | $(SETUP)
	$(UV) venv --clear --python 3.13 $(@D)
	$(UV_INSTALL) --requirements tests/colab.txt
	$(UV_INSTALL) --editable ".[cuda13,notebooks]"
	$(ADD_TEST_TOOLS)

lint: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

# Redoes the stale records, or those named in RECORDS="a b", and then the chapters' outputs.
record: $(SETUP)
	$(PYTHON) -m kernelbook.lessons record $(RECORDS)
	$(PYTHON) -m kernelbook.lessons chapters $(CHAPTERS)

stale: $(SETUP)
	@$(PYTHON) -m kernelbook.lessons stale $(RECORDS)

# Rewrites the chapters' outputs from the records as they are. It needs no GPU.
chapters: $(SETUP)
	$(PYTHON) -m kernelbook.lessons chapters $(CHAPTERS)

figures: $(SETUP)
	$(PYTHON) figures/draw.py

.venv/installed: requirements.txt pyproject.toml
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement requirements.txt --editable .
	touch $@
