import copy
import dataclasses
import functools
import html
import itertools
import re
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

import thali
from tests.contract.cases import KINDS, build, fitted, frame
from thali.data import samples
from thali.evaluation.base import evaluation_of
from thali.evaluation.metrics import Estimate
from thali.evaluation.overlap import refuse_training_data
from thali.report.comparison import Comparison, Contest
from thali.report.findings import findings_of
from thali.report.glossary import BASELINES, metric_named
from thali.report.layout import embed
from thali.tasks import TASKS

pytestmark = pytest.mark.filterwarnings("ignore:.*links were read as undirected")
SCRIPT = "<script>alert(1)</script>"
CUT_OFF = """[...document.querySelectorAll("body, article, table, img")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.outerHTML.slice(0, 200))"""


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_has_a_self_contained_report(kind, tmp_path):
    thali.report.write(fitted(kind), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<li>name " in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


@functools.cache
def parts(task):
    """A fitted model of a task, with its training and held-out data."""
    train, test = thali.split(TASKS[task].read(frame(task)))
    return build(TASKS[task].models[0]).fit(train), train, test


def text_of(model, tmp_path, **options):
    thali.report.write(model, tmp_path / "page.html", **options)
    page = (tmp_path / "page.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", page)).split())


@pytest.mark.parametrize("task", TASKS)
def test_held_out_data_adds_the_figures_that_evaluate_gives_and_explains_each(task, tmp_path):
    model, train, test = parts(task)
    text, results = text_of(model, tmp_path, test=test), thali.evaluate(model, train, test=test)
    comparison = Comparison.of(model, test)
    assert text.index(comparison.verdict) < text.index("Against simple baselines")
    assert f"has not seen: {comparison.evaluation.used}." in text
    for contest in comparison.headlines:
        _, _, value, error = results.filter(model=type(model).__name__, metric=contest.name).row(0)
        assert f"{type(model).__name__} {value:.4f} ± {error:.2g}" in text
        assert f"{contest.metric.meaning} {contest.metric.best.capitalize()} is better ({contest.name})" in text
    assert [name for name in results["metric"] if not metric_named(name).meaning] == []
    assert set(results["model"]) - BASELINES.keys() == {type(model).__name__}
    assert ("Can its chances be trusted?" in text) == (task == "ratings")
    metric = comparison.headlines[0].name
    bars = thali.report.plot_comparison(results, metric).axes[0].patches
    assert [bar.get_width() for bar in bars] == results.filter(metric=metric)["value"].to_list()


@pytest.mark.parametrize(
    ("rmse", "ndcg", "words"),
    [
        (0.8, 0.4, "beats the simple baselines."),
        (0.8, 0.29, "too close to call"),
        (0.8, 0.2, "mixed"),
        (0.89, 0.31, "too little to be sure"),
        (0.91, 0.31, "does not show"),
        (1.0, 0.31, "in part does worse"),
        (1.0, 0.2, "does worse than"),
    ],
)
def test_the_verdict_needs_a_clear_lead_over_the_best_baseline(rmse, ndcg, words):
    def contest(name, *values):
        return Contest(name, {str(at): Estimate(value, 0.01) for at, value in enumerate(values)})

    contests = [contest("rmse", rmse, 1.2, 0.9), contest("ndcg@10", ndcg, 0.3, 0.1), contest("mae", 9, 1)]
    assert words in Comparison(evaluation_of(TASKS["ratings"]), contests, []).verdict


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.filterwarnings("ignore:Left out .* held-out")
def test_training_data_is_not_called_held_out(task, tmp_path):
    model, train, _ = parts(task)
    with pytest.raises(thali.InputError):
        thali.report.write(model, tmp_path / "page.html", test=train)


def test_only_the_ratings_that_were_used_are_counted(tmp_path):
    model, train, test = parts("ratings")
    with warnings.catch_warnings(action="ignore", category=thali.DataWarning):
        text = text_of(model, tmp_path, test=frame("ratings"))
    assert f"has not seen: {len(test):,} ratings" in text
    assert f"Left out {len(train):,} held-out ratings" in text


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_counts_tell_a_part_or_more_of_the_training_baskets_from_new_ones(share):
    rng = np.random.default_rng(0)
    rates = 2000 / np.arange(1, 3001)
    for _ in range(20):
        trained, new = rng.poisson(rates), rng.poisson(share * rates)
        refuse_training_data(trained, new)
        refuse_training_data(trained[:20], new[:20])  # where no new count passes the old one
        refuse_training_data(new[:20], trained[:20] * 5)
        for tested, words in (rng.binomial(trained, share), "some of"), (trained + new, "include"):
            with pytest.raises(thali.InputError, match=words):
                refuse_training_data(trained, tested)


def test_dimensions_agree_with_the_data():
    """FLID can only make items repel each other, so its dimensions also take in items that go together."""
    orders = thali.read_baskets(samples.made_up_orders(1000))
    model, baskets = thali.baskets.FLID().fit(orders), list(map(set, orders.to_lists()))

    def share(*items):
        return np.mean([set(items) <= basket for basket in baskets])

    groups = [card.lists["Keep apart"] for card in findings_of(model).dimensions()]
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    assert pairs
    assert [(first, second) for first, second in pairs if share(first, second) >= share(first) * share(second)] == []


def test_no_python_shows(tmp_path, club):
    model = copy.copy(club)
    old_note = "a.csv is not UTF-8, and was read as cp1252 (Western Windows). If letters look wrong, pass encoding=."
    model._fitted = club._fitted._replace(account=dataclasses.replace(club._account, notes=(old_note,)))
    text = text_of(model, tmp_path)
    assert "was read as cp1252 (Western Windows)." in text
    assert "does not say whether the model beats" in text
    assert not re.search(r"\w=|\bNone\b(?! that)|random_state", text)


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


@pytest.mark.filterwarnings("ignore:Found no name")
def test_names_stay_text_in_a_browser(browser, tmp_path):
    names = {"pasta": SCRIPT, "cola": "$\\bad{ 茶 \x01 & $", "tea": "long" * 40}
    model = thali.BasketModel().fit(thali.read_baskets(samples.made_up_orders(800), names=names))
    thali.report.write(model, tmp_path / "page.html")
    with browser.new_page(viewport={"width": 375, "height": 800}) as page:
        page.goto((tmp_path / "page.html").as_uri())
        assert SCRIPT in page.inner_text("body")
        assert page.locator("script").count() == 0
        assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize("task", ["links", "ratings"])
def test_nothing_is_cut_off_at_any_width(browser, tmp_path, task):
    model, _, test = parts(task)
    thali.report.write(model, tmp_path / "page.html", test=test)
    for width in 320, 700, 1280:
        with browser.new_page(viewport={"width": width, "height": 800}) as page:
            page.goto((tmp_path / "page.html").as_uri())
            page.get_by_text("more measures").click()
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            assert page.evaluate(CUT_OFF) == []
            map_ = page.get_by_alt_text("A map of").bounding_box()
            assert (map_["height"] > map_["width"]) == (width == 320)
