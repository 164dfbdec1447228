PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-frameworks lint
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-sandbox-examples
	$(BIN)/spotrun submit experiments/digits/sweep.yaml --sandbox

test: $(VENV)/.has-test
	$(BIN)/pytest -n 4 --dist loadgroup

# Several minutes and a large download, so `make test` leaves these out.
test-frameworks: $(VENV)/.has-test
	$(BIN)/pip install --quiet accelerate hydra-core lightning mlxtend torch transformers wandb
	TEST_FRAMEWORKS=1 $(BIN)/pytest tests/frameworks

lint: $(VENV)/.has-test-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict spotrun
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The stamp's name lists the extras that it stands for.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$$(echo $* | tr - ,)]"
	touch $@
