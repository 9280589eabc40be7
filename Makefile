PYTHON ?= python3
BIN := .venv/bin
# uv is ten times as fast. pip, which knows of a mirror in pip.conf, takes over if uv fails.
install = $(BIN)/uv pip install --python $(BIN)/python $(1) || $(BIN)/pip install $(1)

.PHONY: demo test test-unit test-full test-engines lint base-image

demo: .venv/runnable  ## Rehearse the starter experiment: 90 trials, no key
	$(BIN)/abtrial demo

test: .venv/installed  ## The tests that CI runs. Many wait, so three workers suit two cores
	$(BIN)/pytest -n 3 --dist worksteal

test-unit: .venv/installed  ## The quick tests, which start no trial and no server
	$(BIN)/pytest -n 2 --dist worksteal tests/unit

test-full: .venv/installed  ## Also the slow ones: real models, PostgreSQL, a second Python
	$(BIN)/pytest -m 'not paid'
	$(MAKE) test-engines

test-engines: .venv/installed  ## The container tests on each of ENGINES, such as unix:///run/podman/podman.sock
	@test -n "$(ENGINES)" || echo "No other engine was tested. Name their sockets in ENGINES."
	set -e; for engine in $(ENGINES); do \
	  docker save abtrial-base:local | docker --host $$engine load --quiet; \
	  CI=true DOCKER_HOST=$$engine $(BIN)/pytest -n 2 --dist worksteal --ignore tests/system/test_docs.py \
	    -m 'docker and not bridge and not full and not paid'; \
	done

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

base-image:  ## Build abtrial-base:local with no image registry
	containers/base-image.sh

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check uv

.venv/runnable: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install,--constraint constraints.txt --editable .)
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv  # with the tools for tests and lint
	$(call install,--constraint constraints.txt --editable '.[dev]')
	@touch $@ .venv/runnable
