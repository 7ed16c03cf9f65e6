PYTHON ?= python3
EXTRAS := dev,anthropic,openai,mcp,otel,semantic,sign-in,slack,autogen,claude-agent,langchain,openai-agents
BIN := .venv/bin
# The public corpora lie beside the checkout and are not part of it.
AND_AT_HAND := $(if $(wildcard ../shared),,and not shared)
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadgroup
# Or each of the hundreds of processes that tests start would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-programs lint docs bench drill kafka env env-crewai tools models

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1|/p' Makefile | awk -F'|' '{printf "%-19s %s\n", $$1, $$2}'

demo: ## Run the demo in a light environment of its own
	@$(PYTHON) -m scripts.environment .venv-demo .
	@.venv-demo/bin/python -m normstream demo

test: ## Run the tests, two folders at a time; ARGS go to pytest
	@$(MAKE) --no-print-directory -j3 env-crewai tools models
	$(PYTEST) -m "not programs $(AND_AT_HAND)" $(ARGS)

test-programs: ## Run the tests that need large outside programs or a cluster
	@$(MAKE) --no-print-directory -j3 env env-crewai tools TOOLS=--all
	$(PYTEST) -m "programs $(AND_AT_HAND)" $(ARGS)

lint: env docs ## Check style, types, the direction of imports and the docs' site
	@$(PYTHON) -m scripts.tools node typescript
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/.cache/nodejs/bin:$$PATH" npm run --prefix clients/typescript lint

docs: env ## Build the docs as a site, in build/site; any warning fails it
	$(BIN)/mkdocs build

bench: env env-crewai tools models ## Run the benchmarks; ARGS go to them
	@$(PYTHON) -m scripts.tools node typescript opa wrk
	$(BIN)/python -m benchmarks $(ARGS)

drill: env tools ## Run a deployment under faults, and check the guarantees; ARGS go to the drill
	$(BIN)/python -m drills $(ARGS)

kafka: ## Run Apache Kafka on 127.0.0.1, port KAFKA_PORT (9092), until Ctrl-C
	@$(PYTHON) -m scripts.tools java mvn
	@exec $(PYTHON) -m scripts.kafka

env: ## Make or update the full environment in .venv
	@$(PYTHON) -m scripts.environment .venv ".[$(EXTRAS)]"

env-crewai: ## Make or update .venv-crewai; CrewAI's pins conflict with the other frameworks'
	@$(PYTHON) -m scripts.environment .venv-crewai ".[crewai]" constraints-crewai.txt \
		hypothesis pytest pytest-asyncio pytest-timeout

tools: ## Install the programs that the tests need
	@$(PYTHON) -m scripts.tools $(TOOLS)
	@$(PYTHON) -c "from tests.support.kafka import fetch_jars; fetch_jars()"

models: env ## Download the default models
	$(BIN)/python -m normstream.judges
