import contextlib
import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import thali

LETTERS = "abcNA017 ,;|:#\"'=-éßЖ茶"
IDS = st.text(LETTERS, min_size=1, max_size=6).filter(lambda text: text == unicodedata.normalize("NFC", text.strip()))
RATINGS = st.dictionaries(st.tuples(IDS, IDS), st.integers(-20, 20).map(lambda half: half / 2), min_size=1, max_size=12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "data.csv"


def save(path, rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


@given(
    RATINGS,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@pytest.mark.filterwarnings("ignore:.*(none|kept apart):thali.DataWarning")
def test_any_ratings_survive_any_dialect(path, ratings, separator, quoting, ending, encoding):
    rows = [(user, item, rating) for (user, item), rating in ratings.items()]
    save(
        path, [("User", "Item", "Rating"), *rows], encoding, delimiter=separator, quoting=quoting, lineterminator=ending
    )
    assert sorted(thali.read_ratings(path, placeholders=()).to_frame().rows()) == sorted(rows)


@given(st.lists(st.sets(IDS, min_size=1, max_size=4), min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore:.*(none|kept apart):thali.DataWarning")
def test_every_layout_gives_the_same_baskets(path, baskets):
    lines = [(number, item) for number, basket in enumerate(baskets) for item in sorted(basket)]
    as_lines = thali.read_baskets(save(path, [("order", "item"), *lines]), placeholders=()).to_lists()
    path.write_text("\n".join(json.dumps(sorted(basket)) for basket in baskets))
    assert list(map(set, as_lines)) == list(map(set, thali.read_baskets(path, placeholders=()).to_lists())) == baskets


@given(st.sets(st.tuples(IDS, IDS).filter(lambda pair: pair[0] != pair[1]), min_size=1, max_size=12))
@pytest.mark.filterwarnings("ignore:.*(none|kept apart):thali.DataWarning")
def test_any_directed_graph_survives(path, pairs):
    assert set(thali.read_links(save(path, [("from", "to"), *sorted(pairs)]), directed=True).to_frame().rows()) == pairs


PIECES = ["user", "item", "rating", "order", "source", "target", "value", "date", "a", "0", "1", "2.5", "1/2/26"]
PIECES += [",", ",", ",", "\n", "\n", ";", " ", '"', "#", "[", "]", "{", "\t", "\x00", "é"]


@pytest.mark.parametrize("reader", ["read_baskets", "read_ratings", "read_links", "read_events"])
@given(content=st.lists(st.sampled_from(PIECES), max_size=30).map(lambda parts: "".join(parts).encode()) | st.binary())
@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_any_file_is_read_or_clearly_refused(path, reader, content):
    path.write_bytes(content)
    with contextlib.suppress(thali.InputError):
        assert len(getattr(thali, reader)(path)) > 0
