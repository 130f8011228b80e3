PYTHON ?= python3
BIN := .venv/bin

# pip is spared compiling every file, so Python must cache those that it imports: torch loads half as fast if not.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick lint fresh gpu

install: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev,peer,timm,supervision,tensorboard,mlflow,wandb,slurm]"
	touch $@

# Each demo gets a folder of its own, so that a second one overwrites nothing.
demo: OUT := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: install
	$(BIN)/detector train --data demo --out $(OUT)
	$(BIN)/detector predict --weights $(OUT)/best.onnx --out $(OUT)/predictions \
		--source "$$($(BIN)/python -c 'from detector.data.demo import demo_folder; print(demo_folder())')/valid/000*.png"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

# Part of the tests, for under two minutes on two cores. One small run is trained, scored, exported and used.
QUICK := data inference loss runtime test_install.py test_light.py test_stored.py test_surface.py \
	ablation/test_statistics.py cli/test_flags.py evaluation/test_scores.py model/test_builder.py \
	training/test_plan.py training/test_step.py
quick: install
	DETECTOR_OFFLINE=1 DETECTOR_DATA=none $(BIN)/pytest -q --numprocesses 2 --dist worksteal $(addprefix tests/,$(QUICK))

# Offline, once the packages are installed. With DEVICE=cpu, the CPU stands in.
DEVICE ?= cuda
gpu: OUT := runs/gpu-$(shell date +%Y%m%d-%H%M%S)
gpu: install
	$(BIN)/python benchmarks/gpu.py --device $(DEVICE) --out $(OUT)

# Outside CI, as it downloads two copies of torch. The newest Python is the newest that every dependency has wheels for.
NEWEST_PYTHON ?= 3.14
FRESH ?= build/fresh-$(shell date +%Y%m%d-%H%M%S)
fresh: FOLDER := $(FRESH)
fresh:
	$(PYTHON) -m venv $(FOLDER)/uv
	$(FOLDER)/uv/bin/python -m pip install --quiet uv
	$(FOLDER)/uv/bin/python tools/fresh.py $(FOLDER) --newest-python $(NEWEST_PYTHON)
