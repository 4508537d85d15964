"""The page, in a real browser, against the real command."""

import os
import re
import subprocess
import sys

import pytest

import thali
from thali.data import samples

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def visit(browser, tmp_path):
    servers, page, problems = [], browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or problems.append(request.url))

    def visit(model, token=""):
        model.save(tmp_path / "model.thali")
        command = [sys.executable, "-m", "thali", "serve", tmp_path / "model.thali", "--port", "0"]
        servers.append(
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"THALI_TOKEN": token})
        )
        page.goto(next(found[0] for line in servers[0].stderr if (found := re.search(r"http://\S+", line))))
        return page

    yield visit
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.close()
    servers[0].terminate()
    assert "Traceback" not in servers[0].communicate()[1]
    assert not problems


def choose(page, label):
    page.fill("#search", label)
    expect(page.locator("#found .label").first).to_have_text(label)
    page.locator("#found button").first.click()


def test_filling_a_cart_and_moving_the_slider(visit):
    model = thali.BasketModel().fit(thali.read_baskets(samples.made_up_orders(), names={"sauce": SCRIPT}))
    page = visit(model)
    choose(page, "pasta")
    lists = []
    for diversity in 0, 1:
        page.fill("#diversity", str(diversity))
        results = model.complete(["pasta"], diversity=diversity)
        lists.append(results["name"].fill_null(results["item"]).to_list())
        expect(page.locator("#results .label")).to_have_text(lists[-1])
    assert SCRIPT in lists[0]
    assert lists[0] != lists[1]


def test_rating_a_film_behind_a_token(visit, club):
    page = visit(club, token="secret")
    page.fill("#token", "secret")
    page.press("#token", "Enter")
    choose(page, "Red Dust")
    page.select_option("#chosen select", "1")
    expect(page.locator("#results .label")).to_have_text(club.recommend_for({"Red Dust": 1})["item"].to_list())


def test_asking_about_a_node(visit, friends):
    page = visit(friends)
    choose(page, "bob")
    expect(page.locator("#results .label")).to_have_text(friends.suggest("bob")["target"].to_list())
