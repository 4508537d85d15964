import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import thali
from tests.contract.cases import KINDS, fitted
from thali.data import samples
from thali.report.layout import embed

SCRIPT = "<script>alert(1)</script>"


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_has_a_self_contained_report(kind, tmp_path):
    thali.report.write(fitted(kind), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<li>name " in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


def test_held_out_data_adds_the_comparison_that_evaluate_gives(tmp_path):
    for model, data, metric, baseline in [
        (thali.BasketModel(), samples.made_up_orders(500), "mrr", "popularity"),
        (thali.RatingModel(), samples.made_up_ratings(80).sample(fraction=1, shuffle=True, seed=0), "rmse", "mean"),
        (thali.LinkModel(), samples.made_up_friendships(90).sample(fraction=1, shuffle=True, seed=0), "mrr@10", "L3"),
    ]:
        train, test = data[60:], data[:60]
        thali.report.write(model.fit(train), tmp_path / "page.html", test=test)
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        results = thali.evaluate(model, train, test=test)
        for name in type(model).__name__, baseline:
            _, _, value, error = results.filter(model=name, metric=metric).row(0)
            assert f"{value:.4f} ± {error:.2g}" in page
        assert ('id="calibration"' in page) == (metric == "rmse")
        bars = thali.report.plot_comparison(results, metric).axes[0].patches
        assert [bar.get_width() for bar in bars] == results.filter(metric=metric)["value"].to_list()


def test_plots_are_figures(club):
    assert isinstance(thali.report.plot_progress(club), Figure)
    labels = {text.get_text() for text in thali.report.plot_map(club).axes[0].texts}
    assert len(labels) >= 5
    assert labels <= set(club.items_)


def test_the_map_keeps_planted_clusters_together():
    rng = np.random.default_rng(0)
    cluster = np.arange(120) % 6
    points = embed(np.eye(6)[cluster] + rng.normal(0, 0.1, (120, 6)))
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 120)
    assert (cluster[distances.argmin(axis=1)] == cluster).all()


@pytest.mark.parametrize("width", [375, 1280])
def test_names_stay_text_in_a_browser(browser, tmp_path, width):
    names = {"pasta": SCRIPT, "cola": "$\\bad{ 茶 \x01 & $", "tea": "long" * 40}
    model = thali.BasketModel().fit(thali.read_baskets(samples.made_up_orders(800), names=names))
    thali.report.write(model, tmp_path / "page.html")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((tmp_path / "page.html").as_uri())
    assert SCRIPT in page.inner_text("body")
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
