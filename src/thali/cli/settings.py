"""The models' settings, as flags. A flag that is not given leaves the model's own default."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from typer import Option

from thali.catalogue import MODELS, model_class
from thali.cli.options import Seed, given
from thali.errors import InputError, shown

_MaxFeatures = Annotated[int | None, Option(help="Binary-feature models: the most features.")]
_Concentration = Annotated[float | None, Option(help="Binary-feature models: features expected of each row.")]
_Cost = Annotated[float | None, Option(help="Max-margin models: the weight of the hinge loss, C.")]


@dataclass(kw_only=True)
class Settings:
    random_state: Seed = 0
    n_jobs: Annotated[int | None, Option(help="Threads. By default, every core.")] = None
    progress: Annotated[bool | None, Option(help="Show bars. By default, on a terminal.")] = None


@dataclass(kw_only=True)
class BasketSettings(Settings):
    n_dimensions: Annotated[int | None, Option(help="FLID: latent dimensions.")] = None
    noise_ratio: Annotated[float | None, Option(help="FLID: noise sets for each basket.")] = None
    epochs: Annotated[int | None, Option(help="FLID: passes over the data and the noise.")] = None
    optimizer: Annotated[Literal["adagrad", "sgd"] | None, Option(help="FLID.")] = None
    method: Annotated[Literal["fixed-point", "em"] | None, Option(help="DPP.")] = None


@dataclass(kw_only=True)
class RatingSettings(Settings):
    effort: Annotated[Literal["quick", "normal", "thorough"] | None, Option(help="Time against accuracy.")] = None
    liked: Annotated[float | None, Option(help="The lowest rating that counts as liking.")] = None
    likelihood: Annotated[Literal["probit", "max-margin"] | None, Option(help="RatingModel.")] = None
    method: Annotated[Literal["variational", "mode", "gibbs"] | None, Option(help="IPM3F and M3F.")] = None
    n_factors: Annotated[int | None, Option(help="M3F, BPMF and PMF: the rank.")] = None
    penalty: Annotated[float | None, Option(help="PMF: the ridge.")] = None
    iterations: Annotated[int | None, Option(help="The papers' models: passes over the data.")] = None
    max_features: _MaxFeatures = None
    concentration: _Concentration = None
    cost: _Cost = None


@dataclass(kw_only=True)
class LinkSettings(Settings):
    max_features: _MaxFeatures = None
    concentration: _Concentration = None
    cost: _Cost = None
    margin: Annotated[float | None, Option(help="MedLFRM: the hinge's margin.")] = None
    symmetric: Annotated[bool | None, Option(help="MedLFRM: whether the weights are symmetric.")] = None
    rounds: Annotated[int | None, Option(help="MedLFRM: rounds of updates.")] = None
    sweeps: Annotated[int | None, Option(help="LFRM: Gibbs sweeps.")] = None


def build_models(task: str, names: list[str], settings: Settings) -> list[Any]:
    """Make each named model with the settings that it has. A setting that none of them has is an error."""
    from thali.model.settings import check_settings

    known = {name.lower(): name for name in MODELS[task]}
    if unknown := [name for name in names if name.lower() not in known]:
        raise InputError(
            f"There is no model of {task} called {shown(unknown[0])}. Choose from {', '.join(MODELS[task])}."
        )
    kinds = [model_class(known[name.lower()]) for name in names]
    values = given(settings)
    chosen = [{field.name: values[field.name] for field in fields(kind) if field.name in values} for kind in kinds]
    if spare := [name for name in values if not any(name in own for own in chosen)]:
        flag = spare[0].replace("_", "-")
        raise InputError(f"--{flag} is not a setting of {' or '.join(names)}. Choose its model with --model.")
    models = [kind(**own) for kind, own in zip(kinds, chosen, strict=True)]
    for model in models:
        check_settings(model)
    return models
