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

.PHONY: book test test-installs lint record stale chapters figures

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
