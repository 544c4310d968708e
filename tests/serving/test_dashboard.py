"""The dashboard, as HTML and in a browser."""

import numpy as np
import pytest
from http_helpers import serve_in_thread
from playwright.sync_api import sync_playwright
from programs import find_program

import cb_agents
from cb_agents.serving.dashboard import render_dashboard

MARKUP = "<img src=x onerror=alert(1)>" + "w" * 200


def serve_shop(service, clock, round_count):
    """Phone users prefer push messages and the others `MARKUP`; the baseline suits neither."""
    rng = np.random.default_rng(0)
    for index in range(round_count):
        device = ["phone", "<b>desktop</b>"][rng.integers(2)]
        decision = service.decide({"device": device}, subject_id=index, baseline="sms")
        if decision.action.id == ("push" if device == "phone" else MARKUP):
            service.report_reward(decision.event_id, 1)
        clock.now += 1
        if index % 20 == 0:
            service.settle_expired()


@pytest.mark.parametrize("backend", ["sqlite"])
def test_page_in_a_browser_when_empty_and_full(open_service, clock):
    (agent := cb_agents.LinUCB(3, seed=0)).set_labels(["push", MARKUP, "sms"])
    service, executable = open_service(agent, holdout=0.3), find_program("chromium")
    with serve_in_thread(service, api_key="key") as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(http_credentials={"username": "any", "password": "key"})
        requested_urls = set()
        page.on("request", lambda request: requested_urls.add(request.url))

        def read_page():
            for width in 1280, 360:
                page.set_viewport_size({"width": width, "height": 800})
                page.goto(client.url)
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page.inner_text("body")

        assert "curl $URL/v1/decisions" in read_page()
        serve_shop(service, clock, 300)
        assert "The agent beats the baseline" in read_page()
        assert "device is phone" in page.inner_text("#preferences tr:has-text('push') >> nth=-1")
        assert MARKUP[:28] in page.inner_text("#preferences tr:has-text('<b>desktop</b>')")
        assert page.locator("polyline").count() == 2
        assert page.locator("img, #warnings").count() == 0
        assert requested_urls == {f"{client.url}/"}


def test_warnings(open_service, clock):
    service = open_service(cb_agents.LinUCB(2), holdout=0.1)
    service.worker.trainer.stop()

    def list_warnings():
        items = render_dashboard(service.worker).split("<li>")[1:]
        return [item.partition(":")[0] for item in items]

    event_ids = [service.decide({"country": "NO"}).event_id for _ in range(20)]
    assert list_warnings() == []
    clock.now += 100
    assert list_warnings() == ["Learning lag"]
    service.settle_expired()
    assert list_warnings() == ["No rewards", "No holdout group"]
    service.report_reward(event_ids[0], 1)
    with pytest.raises(KeyError):
        service.report_reward("absent", 1)
    service.decide({"contry": "NO"})
    expected = ["Late rewards", "Unknown rewards", "No holdout group", "Unknown feature names"]
    assert list_warnings() == expected
