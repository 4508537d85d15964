"""The usual names of columns, best first, as `plain` spells them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_ENDINGS = ("orderid", "ordernumber", "actiontype")  # which may follow any word, as in SalesOrderID
_NESTED = re.compile(r"(?i)(?:.*\.)?(?:properties|params|(?:line|order)?_?(item|product|line)s)\.(\w+)$")


@lru_cache(maxsize=1024)
def plain(label: str) -> str:
    """Reduce a header to its letters and digits: `Product_ID (text)` and `productid:token` are `productid`."""
    label = re.sub(r"(?<=\w)\s*(\(.*\)|\[.*\]|:\w+)$", "", unicodedata.normalize("NFKC", label).strip())
    return re.sub(r"[\W_]", "", label).casefold()


def plain_row(labels: Sequence[str]) -> list[str]:
    """Spell a whole header, allowing for the habits of shops' exports."""
    words = [plain(_NESTED.sub(_own_name, label) if "." in label else label) for label in labels]
    if "lineitemname" in words:  # Shopify calls an order's number its name
        words = ["orderid" if word == "name" else word for word in words]
    endings = [ending for ending in _ENDINGS if ending not in words]
    return [next((ending for ending in endings if word.endswith(ending)), word) for word in words]


def _own_name(path: re.Match[str]) -> str:
    """`line_items.sku` is a SKU, and `products.id` a product's id."""
    return f"item {path[2]}" if path[1] and path[2].lower() in ("id", "name", "title") else path[2]


def labelled(labels: Sequence[str], wanted: str) -> int | None:
    """Find a label as it is typed, or else in any case and spacing, or else as the end of a dotted path."""
    if wanted in labels:
        return labels.index(wanted)
    alike = [at for at, label in enumerate(labels) if plain(label) == plain(wanted) != ""]
    paths = sorted((len(label), at) for at, label in enumerate(labels) if label.endswith(f".{wanted}"))
    return next(iter(alike + [at for _, at in paths]), None)


def rank_of_ending(label: str, usual: Sequence[str]) -> int:
    """Return the place among some usual names of a label's last words, or their number if it has none."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", label)
    endings = {"".join(words[at:]).casefold() for at in range(len(words))}
    return next((rank for rank, name in enumerate(usual) if name in endings), len(usual))


def _ids(nouns: str) -> tuple[str, ...]:
    """Spell each noun as a column of ids; the bare nouns come last, since beside an id they hold names."""
    suffixes = ("id", "no", "nr", "number", "num", "code", "key", "uniqueid", "uuid", "reference", "ref")
    spellings = [*(f"{{}}{suffix}" for suffix in suffixes), "id{}"]
    return (*(spelling.format(noun) for noun in nouns.split() for spelling in spellings), *nouns.split())


def _names(nouns: str) -> tuple[str, ...]:
    return tuple(noun + suffix for noun in nouns.split() for suffix in ("name", "title", "description"))


_PEOPLE = "user customer member reviewer rater client account visitor profile shopper"
_THINGS = "item product movie book article film anime song track game recipe joke business lineitem"
# These come last, since they often stand beside a better column: a song's artist, or the content of a review.
_OTHER_PEOPLE, _OTHER_THINGS = "household buyer listener", "video artist content"
_OCCASIONS = ("event", "transaction", "order", "purchase", "visit", "click", "view")

EMAIL = (*(noun + "email" for noun in ("customer", "user", "buyer", "billing", "contact", "")), "emailaddress")
USER_IDS = (*_ids(_PEOPLE)[: -len(_PEOPLE.split())], "uid")
USER = (
    *(*USER_IDS[:-1], *_PEOPLE.split(), "uid", "username", "buyerid", "buyerusername", *EMAIL, *_names(_PEOPLE)),
    *(*_ids(_OTHER_PEOPLE), *_names(_OTHER_PEOPLE)),
)
NAME = (*_names(_THINGS), "name", "title", "description", *_THINGS.split(), *_names(_OTHER_THINGS))
ITEM_IDS = (
    *_ids(_THINGS)[: -len(_THINGS.split())],
    *("stockcode", "sku", "lineitemsku", "asin", "isbn", "ean", "upc", "barcode", "iid", "itemsku", "productsku"),
    *("variantsku", "variantid"),
)
OWN_ITEM = (*ITEM_IDS, *_THINGS.split(), *_names(_THINGS))  # the names that can only mean the item
ITEM = (*OWN_ITEM, "items", "products", "title", "description", *_ids(_OTHER_THINGS), *_names(_OTHER_THINGS))
EVENT_ITEM = (*ITEM[: ITEM.index("title")], "videoid", "contentid", *ITEM[ITEM.index("title") :])
ORDER = (*_ids("basket order invoice transaction receipt cart bill ticket"), "tid")
SESSION = (*_ids("session visit playlist"), "usersession", "domainsessionid")
DEVICE = (  # analytics tools' ids for strangers
    *("userpseudoid", "anonymousid", "distinctid", "domainuserid", "cookieid", "deviceid", "visitorid", "clientid"),
    "fullvisitorid",
)
ACTOR = (*USER, "personid", "person", *DEVICE, *SESSION)
BASKET = (*_ids("basket order invoice transaction receipt cart bill ticket session playlist"), "tid", *USER)
QUANTITY = (
    *("quantity", "qty", "lineitemquantity", "quantityordered", "qtyordered", "orderquantity", "quantitypurchased"),
    *("quantitysold", "units", "productquantity", "productqty", "itemquantity"),
)
COUNT = ("count", "counts", "plays", "playcount", "listencount", "listens", "views", "clicks", "purchases")
WEIGHT = (*QUANTITY, "weight", *COUNT, "duration", "watchtime", "playtime", "dwelltime", "msplayed")
POSITION = ("position", "pos", "step", "sequence", "seq", "sequencenumber", "ordernumber")
EVENT = (
    *("event", "eventtype", "eventname", "action", "actiontype", "behavior", "behaviortype", "interactiontype"),
    "feedbacktype",
)
EVENT_ID = ("eventhash", "eventid", "messageid", "eventuuid", "insertid", "id")
RATING = ("rating", "ratings", "stars", "starrating", "bookrating", "userrating", "overall", "score", "rate", "vote")
TIME = (  # "time" follows the dates because, beside one, it is the time of day
    *("timestamp", "datetime", "date", "invoicedate", "orderdate", "transactiondate", "purchasedate", "saledate"),
    *("ratingdate", "reviewdate", "ratedat", "createdat", "unixreviewtime", "ts", "time"),
    *(noun + word for word in ("timestamp", "datetime", "date", "time", "ts") for noun in _OCCASIONS),
    *("occurredat", "orderedat", "purchasedat", "playedat", "tdat", "derivedtstamp", "collectortstamp"),
)

_ENDS = [
    *[("source", "target"), ("from", "to"), ("src", "dst"), ("src", "dest"), ("src", "tgt"), ("head", "tail")],
    *[("follower", "followee"), ("follower", "followed"), ("follower", "following"), ("citing", "cited")],
    *[("sender", "receiver"), ("sender", "recipient"), ("origin", "destination"), ("source", "destination")],
    *[("subject", "object"), ("start", "end"), ("fromnode", "tonode"), ("sourcenode", "targetnode")],
    *[("fromuser", "touser"), ("user", "friend")],
    *[(noun + a, noun + b) for noun in ("node", "id", "user", "person", "author") for a, b in ("12", "ab")],
]
SOURCE = (*dict.fromkeys(first + suffix for first, _ in _ENDS for suffix in ("", "id")), *USER)
TARGET = (*dict.fromkeys(last + suffix for _, last in _ENDS for suffix in ("", "id")), *ITEM)
RELATION = ("relation", "relationid", "relationship", "relationtype", "edgetype", "linktype", "predicate")
VALUE = ("value",)
OUTCOME = ("label", "target", "click", "clicked", "purchased", "bought", "like", "liked", "converted", *RATING)
STATUS = re.compile(  # an order's, and not a customer's or a product's
    r"(current|post|item|.*(order|financial|payment|transaction|line(item)?|fulfill?ment|invoice|purchase|sale|booking|"
    r"shipping|shipment|delivery))?(status|state)(name|label|code|text)?"
)
ABOUT_TIME = re.compile(r".*(time|date|stamp|created).*|.*(at|dt|ts|day|when|edon)|ts.*")
COMMENTS = ("comment", "comments", "review", "reviewtext", "text", "note", "notes", "summary")
IS_ID = re.compile(r"(?<=[a-z])I[Dd]$|[\W_](?i:id)$")  # on a label as it is typed: placeID, place_id
NUMBERED = re.compile(r"(item|product|column|col|v)?\d+")
TOTALS = ("total", "totals", "grandtotal", "sum")
ROW_NUMBERS = ("", "index", "unnamed0")
