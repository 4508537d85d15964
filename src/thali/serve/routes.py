"""The body of each query's route. Its fields are the Python method's arguments."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator

from thali.data.ids import Vocabulary
from thali.tasks import task_of

MOST_BODY_BYTES = 1_000_000
MOST_N = 1_000
MOST_IN_BATCH = 10_000
MOST_ROWS = 100_000


def _is_id(value: Any) -> bool:
    return type(value) is int or (type(value) is str and value.encode(errors="replace").decode() == value)


def _id(value: Any) -> Any:
    if not _is_id(value):
        raise ValueError("an id is a string or an integer")
    return value


def _ids(value: Any) -> Any:
    if not all(map(_is_id, value if isinstance(value, list) else [value])):
        raise ValueError("expected an id or a list of ids; an id is a string or an integer")
    if isinstance(value, list) and len(value) > MOST_IN_BATCH:
        raise ValueError(f"a list can have up to {MOST_IN_BATCH:,} ids")
    return value


_ID_SCHEMA = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
Id = Annotated[Any, PlainValidator(_id), WithJsonSchema(_ID_SCHEMA)]
Ids = Annotated[
    Any, PlainValidator(_ids), WithJsonSchema({"anyOf": [_ID_SCHEMA, {"type": "array", "items": _ID_SCHEMA}]})
]
Count = Annotated[int, Field(ge=0, le=MOST_N)]
Unknown = Literal["error", "fallback"]


class Query(BaseModel):
    """Only the fields that a request sets are passed on, so the method's own defaults apply."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def subjects(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]

    @property
    def is_quick(self) -> bool:
        """Whether it takes about as long as one short list."""
        return False

    def arguments(self) -> dict[str, Any]:
        return {name: value for name in self.model_fields_set if (value := getattr(self, name)) is not None}


class _Listing(Query):
    n: Count = 10
    candidates: list[Id] | None = None
    exclude: list[Id] | None = None
    diversity: Annotated[float, Field(ge=0, le=1)] = 0.0

    @property
    def is_quick(self) -> bool:
        sizes = {name: len(value) for name, value in self.arguments().items() if isinstance(value, list | dict)}
        most = {"baskets": 1, "users": 1, "nodes": 1}
        return self.n <= 100 and all(size <= most.get(name, 200) for name, size in sizes.items())

    @model_validator(mode="after")
    def _limit_rows(self) -> Self:
        for name in {"baskets", "users", "nodes"} & self.model_fields_set:
            if isinstance(batch := getattr(self, name), list) and len(batch) * self.n > MOST_ROWS:
                raise ValueError(f"n times the number of {name} can be up to {MOST_ROWS:,}")
        return self


class Complete(_Listing):
    basket: Ids
    unknown: Unknown = "error"


class CompleteMany(_Listing):
    baskets: Annotated[list[list[Id]], Field(max_length=MOST_IN_BATCH)]


class AboutItem(_Listing):
    item: Id
    unknown: Unknown = "error"


class ExplainBasket(_Listing):
    basket: Ids
    item: Id
    unknown: Unknown = "error"


class Marginals(Query):
    given: Ids = Field(default_factory=list)
    unknown: Unknown = "error"

    @model_validator(mode="after")
    def _limit_given(self) -> Self:
        if isinstance(self.given, list) and len(self.given) > MOST_N:
            raise ValueError(f"given can have up to {MOST_N:,} items")
        return self


class BestSet(Marginals):
    size: Count | None = None


class Sample(BestSet):
    n: Count = 10
    random_state: Annotated[int, Field(ge=0)] | None = None
    stepwise: bool = False


class LogProb(Query):
    baskets: Annotated[list[list[Id]], Field(max_length=MOST_IN_BATCH)]
    return_error: bool = False


class Recommend(_Listing):
    users: Ids
    unknown: Unknown = "error"


class RecommendFor(_Listing):
    ratings: Annotated[dict[str, float], Field(max_length=MOST_IN_BATCH)]
    unknown: Unknown = "error"


class PredictRatings(Query):
    users: Ids
    items: Ids


class ExplainRating(_Listing):
    user: Id
    item: Id
    unknown: Unknown = "error"


class Suggest(_Listing):
    nodes: Ids
    relation: Id | None = None
    side: Literal["source", "target"] | None = None
    unknown: Unknown = "error"


class PredictLinks(Query):
    sources: Ids
    targets: Ids
    relations: Ids | None = None


class ExplainLink(_Listing):
    source: Id
    target: Id
    relation: Id | None = None
    unknown: Unknown = "error"


ROUTES: dict[str, dict[str, type[Query]]] = {
    "baskets": {
        "complete": Complete,
        "complete_many": CompleteMany,
        **dict.fromkeys(("substitutes", "complements", "similar"), AboutItem),
        "explain": ExplainBasket,
        "best_set": BestSet,
        "sample": Sample,
        "marginals": Marginals,
        "log_prob": LogProb,
    },
    "ratings": {
        "recommend": Recommend,
        "recommend_for": RecommendFor,
        **dict.fromkeys(("predict", "predict_level", "predict_proba"), PredictRatings),
        "similar": AboutItem,
        "explain": ExplainRating,
    },
    "links": {"suggest": Suggest, "predict": PredictLinks, "explain": ExplainLink, "features": Query},
}


def searchable(model: Any) -> Vocabulary:
    """Return what `/items` searches: the items, or a graph's nodes (a bipartite graph's sources)."""
    return model._record.nodes if task_of(model).name == "links" else model._record.items


def warm_up(model: Any, *, samplers: bool) -> None:
    """Run each kind of query once, so that no request waits for a kernel or an index. A set model's `samplers` are
    slow, and share their kernels with the last model of its kind."""
    task, first = task_of(model).name, searchable(model).ids[0]
    searchable(model).search("a", 1)
    if task == "baskets":
        model.complete([first], diversity=0.5)
        model.similar(first)
        model.explain([model.items_[-1]], first)
        if samplers:
            model.best_set(size=1)
            model.sample(1, given=[first])
            model.log_prob([[first]])
    elif task == "ratings":
        model.recommend(model.users_[0], diversity=0.5)
        model.recommend_for({first: float(model.levels_[-1])})
        model.predict_proba([model.users_[0]], [first])
        model.predict([model.users_[0]], [first])
        model.similar(first)
        model.explain(model.users_[0], first)
    else:
        relation = next(iter(model.relations_), None)
        model.suggest(first, relation=relation, diversity=0.5)
        model.predict([first], [model.targets_[-1]], relation)
        model.explain(first, model.targets_[-1], relation=relation)
