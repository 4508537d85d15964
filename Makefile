PYTHON ?= python3
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The readers, the command and each default model, in about two minutes.
QUICK = tests/test_quick.py tests/data
# Tests that run no kernel of their own.
NO_KERNELS = tests/cli tests/cluster tests/media tests/report tests/serve tests/test_docs.py tests/test_quick.py

.PHONY: demo examples test test-bounds test-lowest test-newest check benchmarks

demo: .venv-demo/ready
	.venv-demo/bin/thali demo

examples: .venv-demo/ready
	.venv-demo/bin/python -m thali.data.samples

test: .venv/ready
	.venv/bin/$(PYTEST) $(ARGS)

test-bounds: .venv/ready
	THALI_DATA= NUMBA_BOUNDSCHECK=1 .venv/bin/$(PYTEST) $(addprefix --ignore=,$(NO_KERNELS)) $(ARGS)

test-lowest: .venv-lowest/ready
	THALI_DATA= .venv-lowest/bin/$(PYTEST) $(QUICK) tests/media $(ARGS)

# Give it the newest Python, as in `make test-newest PYTHON=python3.15`. No library is pinned.
test-newest: .venv-newest/ready
	THALI_DATA= .venv-newest/bin/$(PYTEST) $(QUICK) $(ARGS)

check: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmarks: .venv-benchmarks/ready

.venv-demo/ready: INSTALL = -c constraints.txt -e .
.venv/ready: INSTALL = -c constraints.txt -e ".[dev,graphs,sql,report,serve,cluster]"
.venv-lowest/ready: INSTALL = -c constraints-lowest.txt -e ".[dev,graphs,sql,report,serve,embed]"
.venv-newest/ready: INSTALL = --prefer-binary -e ".[dev,graphs,sql,report,serve]"
.venv-benchmarks/ready: INSTALL = -c constraints.txt -e ".[report,serve,cluster]" -r benchmarks/requirements.txt

%/ready: pyproject.toml constraints.txt constraints-lowest.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet $(INSTALL)
	touch $@
