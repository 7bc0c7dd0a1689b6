BIN := .venv/bin
SYSTEM := scripts/install-system

.PHONY: help start test lint bench format reference constraints

help:
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/  make \1\t\2/p' Makefile | expand -t 22

start: ## Install what is missing and run the server. Flags go in ARGS="...".
	@$(SYSTEM) run
	@scripts/install-python
	@$(BIN)/deskbox serve $(ARGS)

test: lint ## Lint, then run every test. Flags for pytest go in ARGS="...".
	@$(SYSTEM) run test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: ## Run ruff, mypy and import-linter.
	@scripts/install-python dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: ## Measure the figures in docs/performance.md. Needs root, for Docker.
	@$(SYSTEM) run bench
	@scripts/install-python dev
	$(BIN)/python -m bench $(ARGS)

format: ## Format the code.
	@scripts/install-python dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: ## Write the generated pages under docs/ again.
	@scripts/install-python dev
	$(BIN)/python -m tests.support.reference

constraints: ## Pin the versions that are installed now.
	$(BIN)/pip list --format freeze --exclude deskbox --exclude pip --exclude setuptools > constraints.txt
