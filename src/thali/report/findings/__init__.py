"""What a model learned, as lists of labels, with a module for each task."""

import importlib
from typing import Any

from thali.report.findings.base import Findings
from thali.tasks import task_of


def findings_of(model: Any) -> Findings:
    return importlib.import_module(f"{__name__}.{task_of(model).name}").FINDINGS.of(model)
