VERSION := $(shell cat .python-version)
PYTHON ?= $(VERSION)
BIN := .venv/bin
UV := .uv/bin/uv
BYTECODE := --compile-bytecode
INSTALL := $(UV) pip install --quiet --python .venv $(BYTECODE)
DEMOS := demo-masac_lv demo-mrrc
RESULTS := $(patsubst %/data,%,$(wildcard results/*/data))
SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: install demo $(DEMOS) test test-all contract lint results reproduce smac

install: .venv/.installed-$(VERSION)

# Any Python can install uv. It is run from / because pyenv, here, would insist on the version that may be missing.
$(UV):
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet --disable-pip-version-check uv

# uv finds this Python, or else downloads it. A .venv that another version made is replaced.
.venv/.python-$(VERSION): | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
	touch $@

.venv/.installed-$(VERSION): .venv/.python-$(VERSION) pyproject.toml constraints.txt | $(UV)
	@echo "Installing into .venv"
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(MAKE) --no-print-directory --jobs 2 $(DEMOS)
	@echo
	@echo "Results are in runs/demo/. To compare the runs in MLflow: $(BIN)/rl-service ui"

$(DEMOS): demo-%:
	@$(BIN)/rl-service train demo_$* --out runs/demo/$* 2>&1 | while IFS= read -r line; do printf '%-9s %s\n' $* "$$line"; done

# Many tests start Python, which is quicker with bytecode. A first test compiles the tapes' kernels, or every worker
# would. Some tests mostly wait, but with over three workers on two cores, Ray's nodes may not start in time.
test test-all: export PYTHONDONTWRITEBYTECODE =
test: CHOSEN = -m 'not slow'
test test-all: install
	$(BIN)/pytest --quiet tests/test_threads.py::test_it_resumes_exactly
	$(BIN)/pytest --quiet --numprocesses 3 --dist worksteal $(CHOSEN)

# For an algorithm of your own: see docs/extending.md.
contract: install
	$(BIN)/pytest --quiet tests/test_contract.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Redraws the published figures and tables from the CSV files beside them.
results: install
	rm -rf results/*/tables results/*/report.html results/*/figures/*.pdf  # git ignores these, so they may be stale
	for part in $(RESULTS); do $(BIN)/rl-service report $$part --out $$part || exit; done

# Trains every published run again, in runs/results/. It resumes if it is stopped.
reproduce: install
	for job in results/*/*.yaml; do $(BIN)/rl-service sweep $$job --out runs/$${job%.yaml} || exit; done
	for part in $(RESULTS); do $(BIN)/rl-service report runs/$$part || exit; done

# The adapter to StarCraft II. The game itself is installed by hand: see docs/starcraft.md.
smac: install
	$(INSTALL) --constraint constraints.txt --editable '.[smac]'
	$(INSTALL) --no-deps pysc2==4.0.0 git+https://github.com/oxwhirl/smac@d6aab33f76abc3849c50463a8592a84f59a5ef84
