PYTHON ?= python3
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The readers, the command and each default model, in about two minutes: what CI repeats in other environments.
PORTABLE = tests/test_quick.py tests/data
# A sample of each part, in about a minute once the kernels are compiled.
QUICK = tests/data tests/engine tests/features tests/selection tests/evaluation/test_metrics.py tests/evaluation/test_verdict.py \
	tests/model/test_saved.py tests/contract/test_list_options.py tests/contract/test_surface.py \
	tests/events/test_event_queries.py tests/events/test_event_pages.py tests/baskets/test_queries.py tests/baskets/test_updates.py \
	tests/ratings/test_dislikes.py tests/links/test_link_queries.py tests/live/test_store.py tests/live/test_experiments.py \
	tests/serve/test_routes.py tests/serve/test_live_routes.py tests/cli/test_event_commands.py
# Tests that run no kernel of their own.
NO_KERNELS = tests/cli tests/cluster tests/live tests/media tests/report tests/serve tests/test_docs.py tests/test_quick.py

.PHONY: demo examples test test-quick test-bounds test-lowest test-newest check benchmarks

demo: .venv-demo/ready
	.venv-demo/bin/thali demo

examples: .venv-demo/ready
	.venv-demo/bin/python -m thali.data.samples

test: .venv/ready
	.venv/bin/$(PYTEST) $(ARGS)

test-quick: .venv/ready
	.venv/bin/$(PYTEST) -m "not (ray or browser or postgres or real_data or slow)" $(QUICK) $(ARGS)

test-bounds: .venv/ready
	THALI_DATA= NUMBA_BOUNDSCHECK=1 .venv/bin/$(PYTEST) $(addprefix --ignore=,$(NO_KERNELS)) $(ARGS)

test-lowest: .venv-lowest/ready
	THALI_DATA= .venv-lowest/bin/$(PYTEST) $(PORTABLE) tests/media $(ARGS)

# Give it the newest Python, as in `make test-newest PYTHON=python3.15`. No library is pinned.
test-newest: .venv-newest/ready
	THALI_DATA= .venv-newest/bin/$(PYTEST) $(PORTABLE) $(ARGS)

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
