"""The page in Firefox, which is driven over WebDriver BiDi, since Playwright drives only its own build."""

import itertools
import json
import shutil
import subprocess

import pytest

import thali
from tests.serve.servers import Server, eventually

connect = pytest.importorskip("websockets.sync.client").connect
pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.filterwarnings("ignore::thali.DataWarning")]


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.setViewport", context=self._tab, viewport={"width": 375, "height": 700})

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._numbers), "method": method, "params": params}))
        answer = json.loads(self._socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, address):
        self._send("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def run(self, script):
        expression = f"JSON.stringify({script} ?? null)"
        answer = self._send("script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=False)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def click(self, selector):
        eventually(lambda: self.texts(selector))
        self.run(f"document.querySelector({selector!r}).click()")


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # so that it reaches only loopback
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            announced = profile / "WebDriverBiDiServer.json"
            port = json.loads(eventually(lambda: announced.exists() and announced.read_text()))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_every_screen_works_and_fits_a_phone(firefox, shop_path):
    model = thali.load(shop_path)
    with Server(shop_path, "--store", f"sqlite:///{shop_path.with_suffix('.db')}") as server:

        def expect(selector, condition):
            eventually(lambda: condition(firefox.texts(selector)))
            assert firefox.run("document.documentElement.scrollWidth") <= 375

        firefox.open(server.address)
        firefox.click("#found button")
        expect("#results .label", model.recommend(model.users_[0])["item"].to_list().__eq__)
        firefox.click("[href='#page']")
        firefox.click(".tile")
        expect("#shelves h2", lambda titles: len(titles) > 1)
        eventually(lambda: server.client.get("/dashboard").json()["totals"]["clicks"])
        firefox.click("[href='#dashboard']")
        expect("#totals dd", lambda figures: "1 click" in figures)
        expect(".legend b", ["1"].__eq__)
