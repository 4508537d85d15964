import pytest

import thali
from thali.ratings import BPMF, PMF

RATINGS = [(user, item, 1 + (user + item) % 5) for user in range(10) for item in range(7)]


@pytest.mark.filterwarnings("ignore:.*look like counts")
def test_a_stray_rating_does_not_decide_what_counts_as_liking():
    with pytest.warns(thali.DataWarning, match="1 rating of 99"):
        assert thali.RatingModel(effort="quick").fit([*RATINGS, (0, 7, 99)]).liked_ == 4


def test_a_rating_just_off_the_scale_is_refused():
    model = thali.RatingModel(effort="quick").fit(
        [(user, item, 1 + 4 * (rating > 3)) for user, item, rating in RATINGS]
    )
    with pytest.raises(thali.InputError, match="off this model's scale"):
        model.recommend_for({0: 6})


@pytest.mark.parametrize(("factor", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e9)])
def test_squared_error_models_refuse_scales_beyond_single_precision(factor, shift):
    with pytest.raises(thali.InputError, match="Rescale"):
        PMF().fit([(user, item, rating * factor + shift) for user, item, rating in RATINGS])


def test_bpmf_orders_two_ratings():
    with pytest.warns(thali.DataWarning, match="collapsed"):
        high, low = BPMF(iterations=600).fit([("u0", "A", 5), ("u1", "A", 1)]).predict(["u0", "u1"], "A")
    assert high > low
