PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
SIDE_FOLDERS := collectors dashboard datasets models
TREE := build/tree
TIMM := .venv/timm
WHEELS := .offline
OFFLINE_PYTHON ?= 3.12
OFFLINE_ENV := build/offline-env

.PHONY: demo test soak offline hardware accuracy lint types tree

demo: $(READY)
	@if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; \
	then set -x; $(BIN)/perfscope profile -- $(BIN)/python examples/train.py; \
	else set -x; $(BIN)/perfscope profile --virtual h100 -- $(BIN)/python examples/train.py; fi

test: lint types
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadgroup --timeout 300

# The long runs: kills, full disks, load, fuzzing, limits and installs. They need Linux, and are not part of CI.
soak: $(READY)
	$(BIN)/python -m pip install --quiet atheris schemathesis uv
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest soak

# The wheels that `make hardware` needs on a GPU machine with no package index. See docs/capture/hardware-check.md.
offline:
	$(PYTHON) -m benchmarks.hardware.offline pack $(WHEELS) $(OFFLINE_PYTHON)

# With those wheels it uses no network, and the PyTorch of $(PYTHON). Without them it uses .venv.
ifneq ($(wildcard $(WHEELS)/*.whl),)
hardware:
	$(PYTHON) -m benchmarks.hardware.offline unpack $(WHEELS) $(OFFLINE_ENV)
	$(OFFLINE_ENV)/bin/python -m benchmarks.hardware $(ARGS)
else
hardware: $(READY)
	$(BIN)/python -m benchmarks.hardware $(ARGS)
endif

# Needs `perfscope datasets fetch`. ARGS="power serving" redoes those suites, and ARGS=--pages-only evaluates nothing.
accuracy: $(READY) $(TIMM)
	PYTHONPATH=$(CURDIR)/$(TIMM) $(BIN)/python benchmarks/accuracy.py $(ARGS)

# torchvision would replace the pinned PyTorch, so it is installed apart and without its dependencies.
$(TIMM): | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ timm==1.0.32 torchvision==0.29.1 pillow pyyaml safetensors

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(READY) tree
	cd $(TREE) && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml -p perfscope
	cd $(TREE) && $(BIN)/lint-imports --config $(CURDIR)/pyproject.toml --no-cache --no-logo

# mypy, import-linter and editors do not follow setuptools' package-dir, so they get the installed layout as links.
tree:
	@mkdir -p $(TREE)/perfscope
	@find $(TREE)/perfscope -maxdepth 1 -type l ! -exec test -e {} \; -delete
	@for part in $(filter-out %/__pycache__,$(wildcard perfscope/*)) $(SIDE_FOLDERS); do \
		[ -e $(TREE)/perfscope/$${part##*/} ] || ln -s ../../../$$part $(TREE)/perfscope/; done

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "perfscope needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	[ "$$(uname)" != Linux ] || $(BIN)/python -m pip install --quiet --upgrade --target .venv/cupti cupti-python==13.4.0
	touch $@
