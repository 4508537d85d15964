"""The page, in a real browser at a phone's width, against a server on loopback."""

import contextlib
import re
import socket
import threading

import polars as pl
import pytest
import uvicorn

import thali
from tests.serve.figures import dashboard
from tests.serve.servers import eventually
from thali.data import samples
from thali.serve.app import create_app
from thali.serve.options import Options, StoreOptions
from thali.serve.source import Source
from thali.serve.stored import Stored
from thali.serve.watched import Follower, Served

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::thali.DataWarning")]  # responses carry them
SCRIPT = "<script>alert(1)</script>"
SMALL_TARGETS = """[...document.querySelectorAll("a, button, input, select, summary")]
    .filter((each) => each.checkVisibility() && Math.min(each.offsetWidth, each.offsetHeight) < 44)
    .map((each) => each.outerHTML)"""


@contextlib.contextmanager
def serving(model, port=0, **options):
    served = model if isinstance(model, Source) else Served(model)
    server = uvicorn.Server(uvicorn.Config(create_app(served, Options(**options)), lifespan="off", log_level="error"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        eventually(lambda: server.started)
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def page(browser):
    problems = []
    with browser.new_page(viewport={"width": 375, "height": 700}) as page:
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or problems.append(request.url))
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate(SMALL_TARGETS) == []
    assert not problems


@pytest.fixture
def visit(page):
    with contextlib.ExitStack() as stack:

        def visit(model, **options):
            page.goto(f"http://127.0.0.1:{stack.enter_context(serving(model, **options))}/")
            return page

        yield visit


@pytest.fixture(scope="module")
def store():
    names = {"sauce": SCRIPT, "tea": "Les Misérables", "milk": "Schindler's List", "cola": "Pop", "diet cola": "Pop"}
    orders = thali.read_baskets(samples.made_up_orders(1500), names=names)
    return thali.BasketModel().fit(orders, item_features=samples.made_up_products())


def choose(page, label):
    page.fill("#search", label)
    expect(page.locator("#found .label").first).to_have_text(label)
    page.locator("#found button").first.click()


def labels(results, column="item"):
    ids = results[column].cast(pl.String)
    return (results["name"].fill_null(ids) if "name" in results else ids).to_list()


def expect_list(page, results, column="item"):
    expect(page.locator("#results .label")).to_have_text(labels(results, column))
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")


def first_reason(page):
    return page.locator("#results .reason").first


def test_filling_a_cart_and_moving_the_slider(visit, store):
    page = visit(store)
    choose(page, "pasta")
    plain, varied = (store.complete(["pasta"], diversity=diversity) for diversity in (0, 1))
    expect_list(page, plain)
    expect(first_reason(page)).to_have_text("Goes with pasta")
    page.get_by_role("slider", name="Diversity").fill("1")
    expect_list(page, varied)
    assert SCRIPT in labels(plain) != labels(varied)
    page.reload()
    expect(page.locator("#chosen .label")).to_have_text(["pasta"])
    expect_list(page, varied)


def test_rules_and_an_empty_answer(visit, store):
    page = visit(store)
    page.get_by_text("Add a rule").click()

    def rule(column, sign, value):
        page.select_option("#column", column)
        page.select_option("#sign", sign)
        if value is not None:
            page.fill("#value", value)
        page.get_by_role("button", name="Apply").click()

    rule("price", "<", "£4")
    rule("aisle", "at_most", "1")
    rule("margin", "boost", None)
    expect_list(page, store.complete([], where={"price": {"<": 4}}, at_most={"aisle": 1}, boost="margin"))
    rule("price", "<", "cheap")
    expect(page.locator("#refusal")).to_have_text("“cheap” is not a number. Type one such as 2.50.")
    rule("aisle", "at_most", "1e30")
    expect(page.locator("#refusal")).to_contain_text("That rule was not added.")
    expect(page.locator("#rules .label")).to_have_text(
        ["price is below £4", "At most 1 of each aisle", "margin boosts the item"]
    )
    typed = ["2,50 €", "$1,200.50", "1.200,5", "4.00 USD", "yes", "-3"]
    assert page.evaluate("(typed) => typed.map(typedNumber)", typed) == [2.5, 1200.5, 1200.5, 4, 1, -3]
    rule("price", "<", "0")
    expect(page.locator("#message")).to_have_text("No item meets these rules.")
    page.get_by_role("button", name="Remove price is below 0").click()
    expect_list(page, store.complete([], at_most={"aisle": 1}, boost="margin"))


def test_search_counts_its_matches_and_tells_namesakes_apart(visit, store):
    page = visit(store)
    expect(page.locator("#matches")).to_have_text(re.compile(r"^5 of \d\d$"))
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#found li")).to_have_count(20)
    for text, found in ("miserables", "Les Misérables"), ("schindlers list", "Schindler's List"):
        page.fill("#search", text)
        expect(page.locator("#found .label")).to_have_text([found])
    page.fill("#search", "pop")
    expect(page.locator("#found .id")).to_have_text(["cola", "diet cola"])
    page.fill("#search", "zzz")
    expect(page.locator("#matches")).to_have_text("No match")


def test_a_double_click_acts_once_and_the_focus_stays(visit, store):
    page = visit(store)
    expect_list(page, store.complete([]))

    def double_click(selector, wait):
        """Let the page redraw between the clicks, as it does under a person's hand."""
        page.locator(selector).first.click()
        wait()
        page.locator(selector).first.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    cart = [store.complete([])["item"][0]]
    double_click("#results button", lambda: expect_list(page, store.complete(cart)))
    expect(page.locator("#chosen li")).to_have_count(1)
    for _ in range(2):
        expect(page.locator("#results button").first).to_be_focused()
        cart.append(store.complete(cart)["item"][0])
        page.keyboard.press("Enter")
        expect_list(page, store.complete(cart))
    double_click("#chosen button", lambda: None)
    expect(page.locator("#chosen li")).to_have_count(2)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#search")).to_be_focused()


def test_a_lost_server_clears_the_list_until_it_is_back(page, shop):
    def expect_outage():
        expect(page.locator("#alert")).to_contain_text("The server is not answering")
        expect(page.locator("#results li")).to_have_count(0)
        page.mouse.wheel(0, 2000)
        expect(page.locator("#alert")).to_be_in_viewport(ratio=1)

    with serving(shop) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect_list(page, shop.complete([]))
        page.route("**/*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
        page.locator("#results button").first.click()
        expect_outage()
        page.unroute("**/*")
        expect_list(page, shop.complete(shop.complete([])["item"][:1]))
    page.locator("#chosen button").click()
    expect_outage()
    with serving(shop, port):
        expect_list(page, shop.complete([]))
        expect(page.locator("#alert")).to_be_empty()


def test_a_replaced_model_is_noticed_and_so_is_one_that_is_refused(visit, shop, tmp_path):
    shop.save(path := tmp_path / "shop.thali")
    follower = Follower(path, served := Served(), say=lambda _: None)
    page = visit(served)
    choose(page, "pasta")
    expect_list(page, shop.complete(["pasta"]))
    (other := thali.baskets.Modular().fit([["nut", "bolt"], ["nut", "washer"]])).save(path)
    follower.refresh()
    expect(page.locator("#about")).to_contain_text("Modular of 3 items")
    expect_list(page, other.complete([]))
    expect(page.locator("#message")).to_contain_text("The model does not know pasta")
    path.write_text("cut short")
    follower.refresh()
    expect(page.locator("#problem")).to_contain_text("A newer model was not taken up: shop.thali")


def test_rating_films_behind_a_token(visit, club):
    page = visit(club, token="sécret")
    expect(page.locator("#alert")).to_have_text("This server needs its token.")
    for token, alert in ("wrong €", "The server refused that token. Check it and try again."), ("sécret", ""):
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.locator("#alert")).to_have_text(alert)
    choose(page, "Red Dust")
    expect_list(page, club.recommend_for({"Red Dust": 5}))
    expect(first_reason(page)).to_have_text("Because you liked Red Dust (5)")
    page.select_option("#chosen select", "1")
    page.get_by_role("button", name="Rated Red Dust").click(force=True)
    page.reload()
    expect(page.locator("#chosen select")).to_have_value("1")
    expect_list(page, club.recommend_for({"Red Dust": 1}))
    expect(page.locator("#results")).not_to_contain_text("Red Dust")
    expect(page.locator("#meaning")).to_contain_text("higher predicted rating")
    assert "sécret" not in page.content() + page.input_value("#token")


def test_a_known_users_list_has_reasons(visit, club):
    page = visit(club)
    page.get_by_role("button", name="A known user").click()
    choose(page, "ann")
    expect_list(page, results := club.recommend("ann"))
    expect(first_reason(page)).to_contain_text(
        f"Because they liked {club.explain('ann', results['item'][0])['item'][0]}"
    )


def test_events_for_anyone_a_regular_and_a_newcomer(visit, shop_path):
    page = visit(model := thali.load(shop_path))
    expect_list(page, model.trending())
    expect(page.locator("#repeats")).to_be_disabled()
    choose(page, "ann")
    expect_list(page, results := model.recommend("ann"))
    expect(first_reason(page)).to_contain_text(model.explain("ann", results["item"][0])["reason"][0])
    page.select_option("#repeats", "never")
    choose(page, "pasta")
    expect_list(page, model.recommend("ann", repeats="never", cart=["pasta"]))
    page.get_by_role("button", name="Someone new").click()
    choose(page, "tea")
    expect_list(page, model.recommend_for(["tea"], repeats="never"))
    expect(page.locator("#results")).to_contain_text("Because you chose tea")


def test_asking_about_a_node(visit, friends):
    page = visit(friends)
    expect(page.locator("#message")).to_contain_text("Choose one of the nodes")
    choose(page, "bob")
    expect_list(page, results := friends.suggest("bob"), "target")
    shared = friends.explain("bob", results["target"][0]).filter(reason="neighbour")["node"][0]
    expect(first_reason(page)).to_contain_text(f"Both are linked to {shared}")
    expect(page.locator("#results .figure").first).to_have_accessible_name("100% of the best")


def test_a_suggested_target_is_not_the_source_with_its_id(visit):
    base = 2**60  # which JavaScript's numbers cannot tell from its neighbours
    edges = [(base + user, base + item) for user in range(20) for item in range(20) if (user * item + user) % 7 < 2]
    model = thali.LinkModel().fit(thali.read_links(edges, bipartite=True))
    page = visit(model)
    choose(page, str(base + 1))
    expect_list(page, results := model.suggest(base + 1, side="source"), "target")
    page.locator("#results button").first.click()
    as_source, as_target = (model.suggest(results["target"][0], side=side) for side in ("source", "target"))
    assert labels(as_source, "target") != labels(as_target, "target")
    expect_list(page, as_target, "target")
    expect(page.get_by_role("button", name="A target")).to_have_attribute("aria-pressed", "true")


def test_a_newcomer_to_a_graph_gets_links_with_reasons(visit, friends):
    page = visit(friends)
    page.get_by_role("button", name="A newcomer").click()
    for friend in "ann", "bob":
        choose(page, friend)
    expect_list(page, friends.suggest_for(["ann", "bob"]), "target")
    expect(page.locator("#results")).to_contain_text(re.compile("Both are linked to (ann|bob)"))


@pytest.fixture
def live(shop_path):
    (source := Stored()).open(
        shop_path, StoreOptions(store=f"sqlite:///{shop_path.with_suffix('.db')}"), say=lambda _: None
    )
    with contextlib.closing(source):
        yield source


def test_without_a_store_a_click_only_changes_the_rows(visit, shop_path):
    page = visit(model := thali.load(shop_path))
    page.get_by_role("link", name="Page").click()
    expect(page.locator(".tile .label")).to_have_text(labels(first := model.page(None)))
    page.locator(".tile").nth(2).click()
    expect(page.locator(".tile .label")).to_have_text(labels(after := model.page(None, history=[first["item"][2]])))
    expect(page.locator("#shelves h2")).to_have_text(after["row"].unique(maintain_order=True).to_list())
    page.fill("#customer", "ann")
    page.get_by_role("button", name="Visit as ann", exact=True).click()
    expect(page.locator(".tile .label")).to_have_text(labels(model.page("ann")))
    page.get_by_role("link", name="Dashboard").click()
    expect(page.get_by_text("The dashboard needs a store")).to_be_visible()


def test_with_a_store_a_click_is_an_event_that_the_dashboard_counts(live, visit):
    page, users = visit(live), set(live.model.users_)
    choose(page, "ann")
    expect_list(page, live.model.recommend("ann"))
    page.get_by_role("link", name="Dashboard").click()
    expect(page.locator(".nothing")).to_have_count(4)  # trials are not logged
    live.live.start_experiment(
        "test", {"a": {"model": "popular"}, "b": {"model": "popular"}}
    )  # which a trial is not in
    page.get_by_role("link", name="Lists").click()
    page.select_option("#repeats", "never")
    expect_list(page, live.model.recommend("ann", repeats="never"))
    page.get_by_role("link", name="Page").click()
    page.locator(".tile").nth(1).press("Enter")
    expect(page.locator("#clicked")).to_contain_text("Chosen")
    (visitor,) = set(live.live.model.users_) - users
    expect(page.locator(".tile .label")).to_have_text(labels(live.live.model.page(visitor)))
    expect(page.locator(".tile").nth(1)).to_be_focused()
    eventually(lambda: live.live.dashboard()["totals"]["clicks"])
    page.get_by_role("link", name="Dashboard").click()
    expect(page.locator("#totals")).to_contain_text("1 click")
    expect(page.locator("#totals")).to_contain_text("0 items ordered")
    expect(page.get_by_role("button", name="Hour")).to_have_attribute("aria-pressed", "true")  # the store is new
    expect(page.locator("#by-slot tbody tr").nth(1)).not_to_contain_text("0.0%0.0%")
    page.get_by_role("link", name="Page").click()
    page.get_by_role("button", name="Forget this visitor").click()
    expect(page.locator("#clicked")).to_be_empty()
    assert visitor not in live.live.model.users_


def test_a_busy_dashboard_works_by_keyboard_and_keeps_names_as_text(live, visit, page):
    figures = dashboard(SCRIPT + "long" * 20)
    assert figures.keys() == live.live.dashboard().keys()
    page.route("**/dashboard?*", lambda route: route.fulfill(json=figures))
    visit(live).get_by_role("link", name="Dashboard").click()
    expect(page.locator("#by-list tbody th").first).to_contain_text(SCRIPT)
    page.get_by_role("slider", name="Events over time").press("End")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".legend b")).to_have_text([f"{kind['counts'][-2]:,}" for kind in figures["events"]])
    expect(page.locator(".interval.good")).to_have_accessible_name("Lift +11.5%, +3.2% to +20.4%")
    left, width = page.locator(".interval.good").evaluate(
        "(bar) => [getComputedStyle(bar, '::before').left, bar.offsetWidth]"
    )
    assert float(left.removesuffix("px")) > width / 2
    with page.expect_request("**/dashboard?span=7d"):
        page.get_by_role("button", name="Week").press("Enter")
    expect(page.get_by_role("button", name="Week")).to_be_focused()
