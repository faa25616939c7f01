PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo chat test lint benchmark benchmark-wide conformance portability gpu-compilers ecosystem
.PHONY: platforms arm-cycles

demo: $(VENV)/.has-demo
	$(BIN)/python -m tools.demo $(if $(PHOTO),"$(PHOTO)")

chat: $(VENV)/.has-language
	$(BIN)/gpuacc chat $(or $(MODEL),hf://HuggingFaceTB/SmolLM2-135M-Instruct) $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.has-peers
	$(BIN)/python -m tools.benchmark $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m tools.changing && $(BIN)/python -m tools.footprint && $(BIN)/python -m tools.starts)
	$(if $(ARGS),,$(BIN)/python -m tools.jobs)

benchmark-wide:
	$(MAKE) VENV=build/wide build/wide/.has-wide
	build/wide/bin/python -m tools.wide $(ARGS)
	$(if $(ARGS),,build/wide/bin/python -m tools.scaling)

conformance: export GPUACC_CACHE_DIR ?= $(CURDIR)/build/cache
conformance: $(VENV)/.has-dev
	$(BIN)/python -m tools.conformance
	$(BIN)/python -m pytest -n auto -m exhaustive
	for sizes in open computed; do \
		$(BIN)/python -m pytest -n auto -m "" --sizes $$sizes tests/frontends/tflite || exit; \
	done

portability: $(VENV)/.has-dev $(VENV)/.has-intel
	tools/apt-install pocl-opencl-icd mesa-opencl-icd oclgrind
	$(BIN)/python -m tools.portability $(ARGS)

gpu-compilers: $(VENV)/.has-demo
	tools/apt-install mmdebstrap clang-15 clang-19 rocm-device-libs libclc-15
	$(BIN)/python -m tools.gpu_compilers $(ARGS)

platforms: $(VENV)/.has-dev
	tools/apt-install mmdebstrap cmake gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
		gcc-mingw-w64-x86-64-win32
	$(BIN)/python -m tools.platforms $(ARGS)

arm-cycles: $(VENV)/.has-dev
	tools/apt-install mmdebstrap
	$(BIN)/python -m tools.platforms.cycles $(ARGS)

# These libraries pin each other's versions, so they get an environment of their own.
ecosystem:
	$(MAKE) VENV=build/ecosystem build/ecosystem/.has-ecosystem
	build/ecosystem/bin/python -m tools.ecosystem $(ARGS)

# Installs one extra of pyproject.toml, and a CPU driver where pip has one.
$(VENV)/.has-%: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[pocl,$*]"
	$(BIN)/python -m tools.ensure_driver
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
