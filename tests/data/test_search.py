import re
import uuid

import numpy as np
import pytest
from rapidfuzz import process

from thali.data.ids import Vocabulary

FILMS = Vocabulary((1, 2, 3, 4, 12), ("Misérables, Les", "Schindler’s List", "Spider-Man", "A List of\nLists", None))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("miserables", [0]),
        ("LES MISÉRABLES", [0]),
        ("schindlers list", [1]),
        ("schindler's", [1]),
        ("spiderman", [2]),
        ("man spider", [2]),
        ("list", [1, 3]),
        ("2", [1, 4]),
        ("?", []),
        ("zebra", []),
    ],
)
def test_search_overlooks_case_accents_and_punctuation(text, found):
    assert FILMS.search_and_count(text, 6) == (found, len(found))


GOODS = (
    *("Red Mug", "Set of 4 mugs", "Smuggler's Cove", "Regency teacup", "Tea cup and saucer", "Lunch box", "Cherry jam"),
    *("Bowl of cherries", "Bread knife", "E.T. the Extra-Terrestrial (1982)", "Ethan Frome", "Pet", "M&M's", "Glass"),
)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("mugs", [1, 0]),
        ("mug", [0, 1, 2]),
        ("red mugs", [0]),
        ("teacups", [4, 3]),
        ("tea cups", [4]),
        ("boxes", [5]),
        ("cherries", [7, 6]),
        ("cherry", [6, 7]),
        ("knives", [8]),
        ("glasses", [13]),
        ("E.T.", [9, 10, 11, 1]),
        ("m&ms", [12]),
    ],
)
def test_search_finds_singulars_split_words_and_initials(text, found):
    assert Vocabulary(GOODS).search_and_count(text, 6)[0] == found


def test_search_counts_what_a_plain_scan_finds():
    rng = np.random.default_rng(0)
    labels = sorted({"".join(rng.choice(list("abc "), rng.integers(1, 12))).strip() for _ in range(2000)} - {""})
    ids = Vocabulary(tuple(labels))
    for text in ["a", "ab c", "abca b", "cccab ba a", "abcabcabcabcabc"]:
        words = text.split()
        patterns = [re.compile(rf"{word}|\b{' *'.join(word)}") for word in words]
        holding = [label for label in labels if all(pattern.search(label) for pattern in patterns)]
        found, count = ids.search_and_count(text, len(labels))
        assert (sorted(labels[at] for at in found), count) == (holding, len(holding))
        assert ids.search_and_count(text, 5)[0] == found[:5]
    assert Vocabulary(()).search_and_count("a", 5) == ([], 0)


@pytest.mark.parametrize("form", ["{}", "https://shop.example/products/{}.html"])
def test_a_slip_anywhere_is_found_among_many_ids_with_few_comparisons(monkeypatch, form):
    rng, compared, extract = np.random.default_rng(0), [], process.extract
    monkeypatch.setattr(process, "extract", lambda *given, **how: compared.append(given[1]) or extract(*given, **how))
    ids = Vocabulary(tuple(form.format(uuid.UUID(bytes=rng.bytes(16))) for _ in range(20_000)))
    meant = ids.ids[777]
    for at in range(0, len(meant), 3):
        assert f"Close matches: '{meant}'" in str(ids.unknown_error(f"{meant[:at]}Z{meant[at + 1 :]}", "item"))
    assert max(map(len, compared)) < 1000
