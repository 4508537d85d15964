"""What programs can call. surface.txt lists it, so that every change is deliberate: run this module to write it."""

import inspect
from pathlib import Path

import typer

import thali
from tests.contract.cases import KINDS
from thali.cli import app
from thali.serve.routes import routes
from thali.tasks import TASKS, model_class

LISTED = Path(__file__).with_name("surface.txt")


def arguments(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def members(kind):
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and isinstance(member, property):
            yield f"{kind.__name__}.{name}"
        elif not name.startswith("_") and inspect.isfunction(member):
            yield f"{kind.__name__}.{name}{arguments(member)}"


def python():
    for module in (thali, *(getattr(thali, task) for task in TASKS), thali.cluster, thali.report):
        for name in module.__all__:
            value = getattr(module, name)
            is_called = inspect.isfunction(value) or name in (*KINDS, "ParquetDataset")
            yield f"{module.__name__}.{name}{arguments(value) if is_called else ''}"
    for kind in KINDS:
        yield from members(model_class(kind))
    for kind in (thali.Baskets, thali.Ratings, thali.Links, thali.Events):
        yield from (line for line in members(kind) if ".to_" in line)


def commands(command, path):
    flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    yield " ".join([path, *(flag if flag.startswith("-") else flag.upper() for flag in flags)])
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def surface():
    posts = [
        f"{task.name}: POST /{name} {' '.join(body.model_fields)}".strip()
        for task in TASKS.values()
        for name, body in routes(task).items()
    ]
    return [*python(), *commands(typer.main.get_command(app), "thali"), *posts]


def test_the_public_surface_is_as_listed():
    assert sorted(surface()) == sorted(LISTED.read_text().splitlines())


if __name__ == "__main__":
    LISTED.write_text("\n".join(surface()) + "\n")
