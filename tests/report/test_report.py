import base64
import functools
import html
import itertools
import re
import warnings
from unittest import mock

import numpy as np
import pytest
from matplotlib.figure import Figure

import thali
from tests.contract.cases import KINDS, build, fitted, frame
from thali.data import samples
from thali.evaluation import verdicts
from thali.evaluation.overlap import refuse_training_data
from thali.evaluation.verdict import against_baselines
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


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.filterwarnings("ignore:There is too little data")
def test_the_page_has_the_figures_and_the_verdict_of_evaluate_and_explains_each(task, tmp_path):
    model, train, test = parts(task)
    text, results = text_of(model, tmp_path, test=test), thali.evaluate(model, train, test=test)
    name = type(model).__name__
    assert text.index(verdicts(results)[name]) < text.index("Against simple baselines")
    for match in (deciding := against_baselines(results, name)):
        assert f"The difference is {match.own_value - match.other_value:+.4f} ± {match.error:#.2g}" in text
        assert f"{metric_named(match.metric).best.capitalize()} is better ({match.metric})" in text
        for entrant, _, value, error in results.filter(metric=match.metric).rows():
            assert f"{entrant} {value:.4f} ± {error:#.2g}" in text
    assert [metric for metric in results["metric"] if " vs " not in metric and not metric_named(metric).meaning] == []
    assert set(results["model"]) - BASELINES.keys() == {name}
    assert ("Can its chances be trusted?" in text) == (task == "ratings")
    bars = thali.report.plot_comparison(results, deciding[0].metric).axes[0].patches
    assert [bar.get_width() for bar in bars] == results.filter(metric=deciding[0].metric)["value"].to_list()


def test_a_model_that_loses_is_said_to_lose(tmp_path):
    train, test = thali.split(thali.read_baskets(samples.made_up_orders(1000)))
    text = text_of(thali.baskets.Modular().fit(train), tmp_path, test=test)
    assert "The model loses to a baseline." in text
    assert "too little data" in text_of(thali.baskets.Modular().fit(train), tmp_path, test=test.to_lists()[:9])


def test_value_and_options_are_judged_with_a_warning_against_reading_too_much_in(tmp_path, shop):
    model, test = shop.with_items(samples.made_up_products()), samples.made_up_orders(100, seed=1)
    text = text_of(model, tmp_path, test=test, value="margin", where={"price": {"<": 3}})
    assert "no causal lift" in text
    assert "where price < 3" in text
    assert re.search(r"Value of a list's hits: behind ?\. With them", text)
    with pytest.raises(thali.InputError, match="needs test"):
        text_of(model, tmp_path, value="margin")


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
    text = text_of(club, tmp_path)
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
            assert (map_["height"] > map_["width"]) == (width < 1280)


@pytest.mark.parametrize("width", [320, 830])
def test_the_maps_labels_are_readable_and_apart_in_any_script(browser, tmp_path, shop, width):
    scripts = itertools.cycle(["有機栽培の緑茶ティーバッグ詰め合わせ", "WOODEN WALL MEMO", "김치찌개", "Чай 🍵🍵"])
    findings = findings_of(shop)
    findings.labels = [f"{next(scripts)} {at}" for at in range(len(findings.labels))]
    with mock.patch("thali.report.page.findings_of", return_value=findings):
        thali.report.write(shop, tmp_path / "page.html")
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        page.goto((tmp_path / "page.html").as_uri())
        source, shown = page.get_by_alt_text("A map of").evaluate("(map) => [map.currentSrc, map.width - 14]")
        drawing = base64.b64decode(source.partition(",")[2]).decode()
        page.set_content(f"<style>svg {{ width: {shown}px; height: auto }}</style>" + drawing[drawing.index("<svg") :])
        boxes = page.evaluate(
            "[...document.querySelectorAll('text')].map((each) => each.getBoundingClientRect().toJSON())"
        )
        assert page.evaluate("document.querySelector('text').getScreenCTM().a * 10.5") > 10.5
    assert len(boxes) > 5
    for one, other in itertools.combinations(boxes, 2):
        across = min(one["right"], other["right"]) - max(one["left"], other["left"])
        assert across < 0 or min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) < 2


def test_a_community_is_led_by_its_best_connected_members(friends):
    findings = findings_of(friends)
    degrees = dict(zip(findings.labels, findings.counts, strict=True))
    for card in findings.dimensions()[:3]:
        leaders = [degrees[node] for node in next(iter(card.lists.values()))]
        assert leaders == sorted(leaders, reverse=True)
        assert leaders[0] > np.median(findings.counts)
