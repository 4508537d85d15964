"""What kinds of event usually mean, by their names."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

KindRole: TypeAlias = Literal["purchase", "negative", "shown"]

# Each pattern is matched against a name's words in lower case, without those that only say what it was done to.
_OBJECTS = re.compile(r"\b(products?|items?|articles?|posts?|videos?|content|ecommerce|event|was|an?|the)\b")
_RETURN = r"(\w+ )?(return|refund|chargeback|cancel|void)(s|l?ed|lation)?( order| purchase)?"
_ROLES: dict[KindRole, str] = {
    "negative": _RETURN + r"|(.* )?(dis ?like|un ?(like|follow|favou?rite|save|subscribe)|hide|hidden|dismiss|block|"
    r"skip(ped)?|remove|down ?vote|thumbs? ?down|vote down|not ?interested|hate)(s|e?d)?( .*)?|removefrom\w+",
    "purchase": r"(purchase|buy|bought|order|transaction|sale|sold|payment|paid|checkout(?= complete)|conversion)"
    r"(s|e?d)?( ?(complete|place|paid|create|confirm|success)(e?d)?)?|(complete|place|in app)d? ?(order|purchase)",
    "shown": r"(\w+ )?(impression|impressed|shown|expos(ure|ed)|displayed|served)s?|show|display|imp|"
    r"view(ed)? ?(item)?list|list view(ed)?",
}
_INTEREST = r"(page ?|detail ?)?(view|click|(add(ed)? ?(to)? ?)?(cart|wishlist)|like|fav|play|read|watch|pv)(s|e?d)?"


def _words(name: object) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name)).lower()
    return " ".join(_OBJECTS.sub("", spaced).split())


@lru_cache(maxsize=1024)
def usual_role(name: object) -> KindRole | None:
    """Tell whether a kind of event is by its name a purchase, counts against its item, or only says it was shown."""
    words = _words(name)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, words)), None)


def is_return(name: object) -> bool:
    return bool(re.fullmatch(_RETURN, _words(name)))


def is_usual_kind(name: object) -> bool:
    return usual_role(name) is not None or bool(re.fullmatch(_INTEREST, _words(name)))
