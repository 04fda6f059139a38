# Every target builds .venv/ on first use. Paths stay relative, so the checkout's may hold spaces.
PYTHON := .venv/bin/python
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
# Software OpenGL for video, and robosuite's evdev, which pip cannot compile when the path holds a space.
LINUX_ONLY := mesalib libegl libgl libglib evdev

.PHONY: report lab test test-all test-slow test-lerobot

report: .venv/.installed-test
	$(PYTHON) -m dtkit report $(ARGS)

lab: .venv/.installed-test
	$(PYTHON) -m dtkit lab $(ARGS)

test: .venv/.installed-test
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -m pytest -m "not slow"

test-all: test test-slow

# Needs Chromium on the PATH.
test-slow: .venv/.installed-all
	$(PYTHON) -m pytest -m slow

# Installs the newest LeRobot, which takes 6 GB. Needs conda or Python 3.12.
test-lerobot: .venv/.installed-test .venv-lerobot/.installed
	$(PYTHON) -m pytest tests/test_lerobot_rollout.py

.venv-lerobot/.installed:
ifneq ($(CONDA),)
	"$(CONDA)" create --quiet --yes --prefix "$$PWD/.venv-lerobot" --override-channels --channel conda-forge python=3.12 pip
else
	python3.12 -m venv .venv-lerobot
endif
	.venv-lerobot/bin/python -m pip install --quiet "lerobot[core-scripts]" mujoco
	touch $@

$(PYTHON):
ifneq ($(CONDA),)
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix "$$PWD/.venv" --file environment.yml
ifeq ($(shell uname),Linux)
	"$(CONDA)" install --quiet --yes --prefix "$$PWD/.venv" --override-channels --channel conda-forge $(LINUX_ONLY) \
		|| { rm -rf .venv; exit 1; }
endif
else
	@python=$$(command -v python3.11 || command -v python3.12 || command -v python3); \
	"$$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))' \
		|| { echo "dtkit needs Python 3.11 or 3.12, or one of micromamba, mamba and conda." >&2; exit 1; }; \
	"$$python" -m venv .venv || { rm -rf .venv; exit 1; }
	@$(PYTHON) scripts/check_libraries.py
endif

.venv/.installed-test: pyproject.toml | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable ".[test]"
	touch $@

.venv/.installed-all: .venv/.installed-test
	$(PYTHON) -m pip install --quiet --editable ".[test,slow]"
	touch $@
