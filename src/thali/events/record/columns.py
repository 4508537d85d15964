"""The evidence about a person and an item, by name. A stored ranker reads it by place, so this is part of the format.

docs/methods/events.md says what each group holds. Numbers in a name run from the shortest half-life to the longest.
"""

KINDS = 6  # kinds of event that are told apart; any rarer ones share the last place
BANDS = 3  # of an embedding: its leading eighth, its leading half, and all of it

OWN_COLUMNS = (
    "steps 0", "steps 1", "steps 2", "steps 3", "time 0", "time 1", "time 2", "count",
    "share", "nearness", "idle", "gap", "overdue", "share since first", "strength", "last strength", "events", "alone",
    *(f"kind {kind}" for kind in range(KINDS)),
)  # fmt: skip
PERSON_COLUMNS = (
    "steps", "items", "step size", "last size", "repeats", "recent repeats", "idle", "tenure", "visits 0", "visits 1",
    "visits 2", "mainstream", "recent mainstream", "last mainstream", "strength", "goals", "last goals", "cart",
)  # fmt: skip
ITEM_COLUMNS = (
    "people", "share of people", "share",
    "trend 0", "trend 1", "trend 2", "trend 3", "trend 4", "trend of small steps", "first takers 0", "first takers 1",
    "repeat rate", "usual gap", "age", "idle", "strength", "alone", "takers' size", "place", "goal share",
)  # fmt: skip
VOTE_COLUMNS = (
    "next after last", "soon after last", "before last", "next after short", "soon after short", "before short",
    "soon after long", "before long", "people all", "people recent", "people rest", "people short",
    "basket", "basket rest", "like people", "like people lately",
)  # fmt: skip
_MATCHES = (
    "taste all", "taste recent", "taste short", "taste goal", "taste other", "order last", "order short", "order long",
    "basket",
)  # fmt: skip
_GROUPS = {
    "own": OWN_COLUMNS,
    "person": PERSON_COLUMNS,
    "item": ITEM_COLUMNS,
    "votes": VOTE_COLUMNS,
    "peak": VOTE_COLUMNS,
    "match": tuple(f"{match} {band}" for match in _MATCHES for band in range(BANDS)),
}
COLUMNS = tuple(f"{group}: {name}" for group, names in _GROUPS.items() for name in names)


def columns_named(*prefixes: str) -> list[int]:
    return [at for at, name in enumerate(COLUMNS) if name.startswith(prefixes)]


PLACES = {group: slice(columns_named(f"{group}:")[0], columns_named(f"{group}:")[-1] + 1) for group in _GROUPS}
