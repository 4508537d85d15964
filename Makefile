PYTHON ?= python3

.PHONY: demo test check benchmarks

demo: .venv-demo/ready
	.venv-demo/bin/thali demo

test: .venv/ready
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

check: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmarks: .venv-benchmarks/ready

.venv-demo/ready: EXTRAS = .
.venv/ready: EXTRAS = ".[dev,report,serve,cluster]"
.venv-benchmarks/ready: EXTRAS = ".[report,serve]" -r benchmarks/requirements.txt

%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --constraint constraints.txt --editable $(EXTRAS)
	touch $@
