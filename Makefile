PYTHON ?= python3.11
BIN := .venv/bin
DEMOS := demo-masac_lv demo-mrrc
RESULTS := $(patsubst %/data,%,$(wildcard results/*/data))
SHELL := bash
.SHELLFLAGS := -o pipefail -c

.PHONY: install demo $(DEMOS) test lint results reproduce smac

install: .venv/.installed

# PyTorch goes first and alone, so that a build of it that pip has been pointed to is the one that stays.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt $$(grep ^torch== constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(MAKE) --no-print-directory --jobs 2 $(DEMOS)
	@echo
	@echo "Results are in runs/demo/. To compare the runs in MLflow: $(BIN)/rl-service ui"

$(DEMOS): demo-%:
	@$(BIN)/rl-service train demo_$* --out runs/demo/$* 2>&1 | while IFS= read -r line; do printf '%-9s %s\n' $* "$$line"; done

test: install
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Redraws the published figures and tables from the CSV files beside them.
results: install
	for part in $(RESULTS); do $(BIN)/rl-service report $$part --out $$part || exit; done

# Trains every published run again, in runs/results/. It resumes if it is stopped.
reproduce: install
	for job in results/*/*.yaml; do $(BIN)/rl-service sweep $$job --out runs/$${job%.yaml} || exit; done
	for part in $(RESULTS); do $(BIN)/rl-service report runs/$$part || exit; done

# The adapter to StarCraft II. The game itself is installed by hand: see docs/starcraft.md.
smac: install
	$(BIN)/pip install --constraint constraints.txt --editable '.[smac]'
	$(BIN)/pip install --no-deps pysc2==4.0.0 git+https://github.com/oxwhirl/smac@d6aab33f76abc3849c50463a8592a84f59a5ef84
