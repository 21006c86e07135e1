PYTHON ?= python$(shell cat .python-version)
SUITE ?= quick
OUT ?= reports/reference-repeated
BIN := .venv/bin
# A torch build that the user installed has a local version, such as 2.16.0+cpu. It is exempt from the pin on torch.
PRINT_CONSTRAINTS := if [ -d .venv/lib/*/site-packages/torch-*+*.dist-info ]; then grep -v '^torch=='; else cat; fi <constraints.txt
INSTALL := $(PRINT_CONSTRAINTS) | $(BIN)/python tools/install_with_uv.py --quiet --constraint - --build-constraint constraints.txt
PRINT_PYTHON_TAG := -c "import sysconfig; print(sysconfig.get_config_var('SOABI'))"
DATA_DIR := $(if $(DATA),--data-dir "$(DATA)")

.PHONY: bench claims coverage reference resume speed test

bench: .venv/installed
	$(BIN)/fnd bench "$(SUITE)" $(DATA_DIR) $(ARGS)

claims: .venv/installed
	$(BIN)/fnd claims $(DATA_DIR) $(ARGS)

reference: .venv/installed
	$(BIN)/fnd bench reference $(DATA_DIR) --out "$(OUT)" $(ARGS)
	$(BIN)/fnd audit $(addprefix --dataset ,isot mcintire liar liar6 constraint covid recovery gossipcop) $(DATA_DIR) --out "$(OUT)/audit"
	$(BIN)/fnd claims $(DATA_DIR) --out "$(OUT)/claims"
	$(BIN)/python benchmarks/compact_runs.py "$(OUT)" "$(OUT)/audit" "$(OUT)/claims"

coverage: .venv/installed
	$(BIN)/python benchmarks/interval_coverage.py

resume: .venv/installed
	$(BIN)/python benchmarks/kill_and_resume.py $(ARGS)

# OpenVINO asks for an older numpy than ours. The races check its answers.
speed: .venv/installed
	$(INSTALL) --editable ".[peers]"
	$(INSTALL) --no-deps openvino
	$(if $(DATA),FND_DATA="$(DATA)") $(BIN)/python benchmarks/speed/run.py $(ARGS)

# Two test processes share the cores, and threads that spin while they wait would starve each other.
test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --num-workers 2
	OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -q -n 2 --dist worksteal

# uv compiles gensim while it downloads torch. It would also write bytecode for the libraries' tests and for hundreds of
# unused transformer architectures, so compileall does that step.
.venv/installed: .venv/created pyproject.toml constraints.txt hatch_build.py
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable ".[dev]"
	-$(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests?/|/transformers/models/(?!auto/|bert/)\w+/' .venv/lib fnd
	touch $@

# An existing environment is cleared only if it belongs to another Python version.
.venv/created: .python-version
	[ "$$($(BIN)/python $(PRINT_PYTHON_TAG) 2>/dev/null)" = "$$($(PYTHON) $(PRINT_PYTHON_TAG))" ] || $(PYTHON) -m venv --clear --without-pip .venv
	$(BIN)/python -m ensurepip --default-pip >/dev/null
	touch $@
