"""What programs can call. released.txt is frozen, and all of it must keep working. surface.txt lists today's, so that
every addition is deliberate: run this module to write it.
"""

import ast
import inspect
from pathlib import Path

import pytest
import typer

import thali
from tests.contract.cases import KINDS
from thali.cli import app
from thali.serve.routes import routes
from thali.tasks import TASKS, model_class

LISTED, RELEASED = (Path(__file__).with_name(name) for name in ("surface.txt", "released.txt"))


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


def parsed(line):
    """Return a line's name, its positional arguments in order, and every argument's or flag's default."""
    if "(" in line:
        name, _, rest = line.partition("(")
        given = ast.parse(f"def f({rest}: pass").body[0].args
        positional = [each.arg for each in given.args]
        defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
        names = positional + [each.arg for each in given.kwonlyargs]
        found = {key: ast.literal_eval(value) if value else ... for key, value in zip(names, defaults, strict=True)}
        return name, positional, found | ({"**": None} if given.kwarg else {})
    words = line.split()
    count = 3 if "POST" in words else 1 + sum(word[0].islower() for word in words[1:])
    return " ".join(words[:count]), [word for word in words[count:] if word.isupper()], dict.fromkeys(words[count:])


def breaks(released, current):
    now = {name: rest for name, *rest in map(parsed, current)}
    for name, positional, defaults in map(parsed, released):
        if name not in now:
            yield f"{name} has gone"
            continue
        if now[name][0][: len(positional)] != positional:
            yield f"{name} takes other positional arguments"
        for key, default in defaults.items():
            if key not in now[name][1] or (default is not ... and now[name][1][key] != default):
                yield f"{name} has lost or changed {key}"
        yield from (
            f"{name} now needs {key}" for key, new in now[name][1].items() if new is ... and defaults.get(key) != new
        )


def test_everything_released_still_works():
    assert list(breaks(RELEASED.read_text().splitlines(), surface())) == []


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("M.f(a, *, n=10)", "M.f(a, b=1, *, m=2, n=10)", False),
        ("M.f(a, *, n=10)", "M.g(a, *, n=10)", True),
        ("M.f(a, *, n=10)", "M.f(a, *, n=5)", True),
        ("M.f(a, *, n=10)", "M.f(a)", True),
        ("M.f(a, b)", "M.f(b, a)", True),
        ("M.f(a)", "M.f(a, *, n)", True),
        ("thali fit links FILE -o --sep", "thali fit links FILE --new --sep -o", False),
        ("thali fit links FILE -o --sep", "thali fit links FILE -o", True),
        ("links: POST /suggest n nodes", "links: POST /suggest nodes", True),
    ],
)
def test_breaks_are_told_from_additions(old, new, is_break):
    assert bool(list(breaks([old], [new]))) == is_break


def test_the_public_surface_is_as_listed():
    assert sorted(surface()) == sorted(LISTED.read_text().splitlines())


if __name__ == "__main__":
    LISTED.write_text("\n".join(surface()) + "\n")
