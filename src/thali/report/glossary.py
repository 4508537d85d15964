"""What each metric, baseline and heading means, for a reader who does not know recommenders."""

from typing import Literal, NamedTuple, TypeAlias

Best: TypeAlias = Literal["higher", "lower", "nearer 1"]


class Metric(NamedTuple):
    title: str
    meaning: str
    best: Best = "higher"


_NDCG = "1 if the list starts with all that the person went on to choose, 0 if it holds none; early places count more."
_RECALL = "Of what the person went on to choose, the share that was in their list."
_REPEATS, _NEW = (
    "Only for items that they have had before. ",
    "Only for items that are new to them, at any later time. ",
)
_STRANGERS = "For the first visit of someone whom the model has never seen. "
_SLATES = "A list that someone was really shown is put in order. "
_SMALL_CART = "The rank of the missing item, when the cart holds only {} of the basket's items, as early in a visit."

# By name, without the length of the lists: "mrr@" stands for "mrr@10".
_METRICS = {
    "accuracy": Metric("Right first guess", "With one item of a basket hidden, how often it is the first suggestion."),
    "mrr": Metric(
        "Rank of the missing item",
        "One item of a basket is hidden. It scores 1 if it is suggested first, ½ if second, ⅓ if third, and so on.",
    ),
    "mrr_1_item": Metric("Rank from a cart of one", _SMALL_CART.format("one")),
    "mrr_3_items": Metric("Rank from a cart of three", _SMALL_CART.format("three")),
    "llri": Metric(
        "Likelihood of whole baskets", "The gain in log-likelihood over unrelated items, as a percentage of theirs."
    ),
    "rmse": Metric(
        "Error of predicted ratings",
        "How far a prediction typically is from the rating; big misses count more.",
        "lower",
    ),
    "mae": Metric("Average error", "How far a prediction is from the rating, on average.", "lower"),
    "nmae": Metric("Error beside guessing", "The average error of whole ratings, where random guesses get 1.", "lower"),
    "calibration": Metric(
        "Gap in chances", "How far the stated chance of liking is from the share who did like it.", "lower"
    ),
    "auc": Metric(
        "Telling links from non-links", "The chance that a real link outscores a pair with none. A coin gets 0.5."
    ),
    "average_precision": Metric(
        "Purity of the best pairs", "Going down the pairs by score, the average share so far that are real links."
    ),
    "hits@": Metric("Lists with a hit", "The share of lists that hold at least one right answer."),
    "mrr@": Metric(
        "Rank of the first hit", "A list scores 1 if its first entry is right, ½ if its second is, and 0 if none is."
    ),
    "precision@": Metric("Share of the list that is right", "Of a list's items, the share that the person then chose."),
    "recall@": Metric("Share of choices found", _RECALL),
    "ndcg@": Metric("Quality of the list", _NDCG),
    "repeat_ndcg@": Metric("Quality of the list of repeats", _REPEATS + _NDCG),
    "repeat_recall@": Metric("Share of repeats found", _REPEATS + _RECALL),
    "new_ndcg@": Metric("Quality of the list of new items", _NEW + _NDCG),
    "new_recall@": Metric("Share of new items found", _NEW + _RECALL),
    "stranger_ndcg@": Metric("Quality of a stranger's list", _STRANGERS + _NDCG),
    "stranger_recall@": Metric("Share of a stranger's choices found", _STRANGERS + _RECALL),
    "slate_mrr": Metric(
        "Rank of the click", _SLATES + "It scores 1 if a clicked item comes first, ½ if second, and so on."
    ),
    "slate_ndcg": Metric("Quality of the order", _SLATES + "It scores 1 if all that was clicked comes first."),
    "value@": Metric(
        "Value of a list's hits", "What the listed items that were then chosen are worth, for the average list."
    ),
    "half_life": Metric("Half-life", "After how many events a fading count has halved, as chosen on earlier data."),
    "expected/hits": Metric(
        "Promised beside delivered",
        "The hits that the lists' probabilities promise, over the hits that they got. Above 1, they promise too much.",
        "nearer 1",
    ),
    "coverage@": Metric("Reach into the catalogue", "The share of the catalogue that is in at least one list."),
    "variety@": Metric(
        "Variety within a list", "0 if a list's entries always occur together in the data, and 1 if they never do."
    ),
    "fallbacks": Metric(
        "Cases with something unknown", "Held-out cases with a user, item or node that the fit never saw.", "lower"
    ),
    "fit_seconds": Metric("Time to fit", "In seconds, with any first compilation.", "lower"),
}

BASELINES = {
    "popularity": "offers everyone the most popular items",
    "popularity, never empty": "takes items as unrelated, and knows that no basket is empty",
    "co-occurrence": "offers the items that have most often shared a basket with those in the cart",
    "bought together": "adds up, over the cart, the share of each item's baskets that another item has",
    "mean": "predicts the average of all ratings",
    "user and item means": "adjusts that average for how generous the user is and how well liked the item is",
    "best sellers": "offers everyone what has been chosen most",
    "trending": "offers everyone what has been chosen most lately",
    "your usual": "offers each person what they have chosen most lately, and then what is trending",
    "fading counts": "offers what is being chosen right now, and what has lately followed the person's last item",
    "common neighbours": "counts the neighbours that two nodes share",
    "Adamic-Adar": "counts shared neighbours, the well-linked ones for a little less",
    "resource allocation": "counts shared neighbours, the well-linked ones for much less",
    "L3": "counts the paths of three steps between two nodes",
    "degree product": "favours the nodes that have the most links",
    "recently active": "offers everyone the nodes with the most recent contacts",
}

# For the headings of the lists in a task's findings.
HEADINGS = {
    "Complements": "A complement shares more baskets with an item than chance explains.",
    "Substitutes": "A substitute is bought with the same things as an item, and yet rarely with it.",
    "Alike by description": "Where the baskets show no substitute, it offers items with a like name or table row.",
    "Similar": "Similar items are chosen by the same people.",
    "Go together": "Items that go together share more baskets than chance would give.",
    "Keep apart": "Items that keep apart share fewer baskets than chance would give: people tend to take one of them.",
    "One end": "People who like one end of a taste tend to like its other end less.",
}


def metric_named(name: str) -> Metric:
    """Describe a metric. One that is not listed, such as a user's own, is known only by its name."""
    stem, at, _ = name.partition("@")
    return _METRICS.get(stem + at) or Metric(name, "")
