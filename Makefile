PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
SYNAPSE := .venv/synapse
# cpu, or default for PyTorch's usual build, which on Linux brings 3 GB of CUDA libraries.
TORCH ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo default || echo cpu)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# The tests start hundreds of processes, and each would compile the tests' helpers again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test deployment quick lint install wire engine gpu

demo: $(READY)
	$(BIN)/upstander demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder --ignore tests/deploy/slow

# Flower's own runtime, a faulty network, a Matrix homeserver, and the demo from a built wheel.
deployment: $(READY) $(SYNAPSE)/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/deploy/slow

quick: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup tests/unit

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Builds the images and runs the compose files on a Docker engine of its own. It needs root, on Debian.
engine: $(READY)
	$(BIN)/python -m tests.engine

# Checks the clip on a real GPU, and times a private step there beside Opacus.
gpu: $(READY)
	$(BIN)/python -m benchmarks.gpu

# After a change to wire.proto.
wire: $(READY)
	$(BIN)/python -m grpc_tools.protoc -Icommon --python_out=common --pyi_out=common upstander_common/wire/wire.proto

# Synapse has an environment of its own, so that only these tests wait for it or need its wheels.
$(SYNAPSE)/.installed: constraints.txt | $(READY)
	$(BIN)/python -m venv --without-pip $(SYNAPSE)
	$(BIN)/python -m pip --python $(SYNAPSE) install --quiet --no-compile --constraint constraints.txt matrix-synapse
	touch $@

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Upstander needs Python 3.11 to 3.14. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
ifeq ($(TORCH),cpu)
# A wheel that pip can find on disk will do. Otherwise uv knows where PyTorch keeps its CPU build.
	$(INSTALL) --no-index --no-deps torch 2>/dev/null || { \
		$(INSTALL) uv && \
		$(BIN)/uv pip install --python .venv --torch-backend cpu --no-deps --constraints constraints.txt torch; \
	} || echo "PyTorch's CPU build could not be fetched, so its usual one will be installed." >&2
endif
	$(INSTALL) --editable '.[dev]'
# Unlike pip, this uses every core. Some packages hold files that are not meant to compile.
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib client common detector moderation server upstander || true
	touch $@
