"""Checks report.html in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from image_files import encoded, photo, write_file
from programs import dtrain, flags, shard, train
from recorded_runs import recorded, rewrite

HOSTILE = "<script>alert('&')<img src=x>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser):
    """Opens a run's report.html, and asserts that it loads nothing else and logs nothing to the console."""

    def opened(folder, width=1366, scheme="light"):
        page = browser.new_page(viewport={"width": width, "height": 768}, color_scheme=scheme)
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((Path(folder) / "report.html").absolute().as_uri())
        assert (len(requests), console_messages) == (1, [])
        return page

    return opened


def reported(*runs):
    dtrain("report", *runs)
    return runs[0]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def luminance(page, selector, style):
    colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
    red, green, blue = (((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in colour[4:-1].split(","))
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_findings_come_first_then_curves_time_and_buckets(show):
    page = show(reported(recorded("rate-g2p")))
    assert texts(page, "h2")[:4] == ["Findings", "Learning", "Time", "Buckets"]
    assert texts(page, ".finding h3")[0] == "diverged"
    card = page.locator(".finding").first.bounding_box()
    assert card["y"] + card["height"] < 768
    assert {"Loss", "accuracy", "Learning rate"} <= set(texts(page, "figcaption"))
    assert page.locator("figure path").first.bounding_box()["width"] > 200
    assert {"all ranks", "rank 0 on node1", "rank 1 on node1"} <= set(texts(page, ".bars > span"))


def test_a_ranks_bar_shows_how_long_it_waited(show):
    page = show(reported(recorded("straggler")))
    _, fast, slow = (bar.bounding_box()["width"] for bar in page.locator(".bar [title^=wait]").all())
    assert fast > 2 * slow


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [600, 1366])
def test_the_page_fits_the_window_and_has_contrast(show, scheme, width):
    for runs in (["labels"], ["healthy-g2p", "sgd", "padding"]):
        page = show(reported(*map(recorded, runs)), width, scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        paper = luminance(page, ".card", "backgroundColor")
        assert (paper < 0.1) == (scheme == "dark")
        for text in (".card p", ".faint", ".finding h3"):
            low, high = sorted([paper, luminance(page, text, "color")])
            assert (high + 0.05) / (low + 0.05) >= 4.5, text


def test_runs_are_overlaid_by_samples_and_by_time(show):
    page = show(reported(recorded("healthy-g2p"), recorded("rate-g2p")))
    losses = page.locator("figure", has_text="Training loss").all()
    assert [chart.locator("path").count() for chart in losses] == [2, 2]
    assert "samples seen" in losses[0].text_content()
    assert "wall time" in losses[1].text_content()
    assert texts(page, "h2")[0] == "Time to the same score"
    assert "rate-g2p never reached that" in page.locator("#runs").text_content()
    assert {"time to score", "speed-up", "efficiency"} <= set(texts(page, "#runs th"))
    assert texts(page, "#keys td")[:3] == ["optim.lr", "0.003", "0.3"]


def test_the_probes_page_plots_its_trials_and_has_the_lines_to_paste(show, recipes):
    keys = recipes["cnn"] | {"schedule.length": "60epochs", "run.threads": 1}
    dtrain("probe", *flags(keys), "--out", "probe/report.html")
    page = show("probe", width=600)
    assert page.locator("figure path").first.bounding_box()["width"] > 50
    assert "keeps up" in texts(page, "td")
    assert page.evaluate("document.documentElement.scrollWidth") <= 600


def test_a_run_and_a_class_named_script_stay_text(show):
    for number in range(8):
        write_file(f"photos/{HOSTILE if number % 2 else 'b'}/{number}.jpg", encoded(photo(20, 20, number)))
    shard("images", "photos", "--out", f"data{HOSTILE}")
    data = {"data.train": f"data{HOSTILE}", "data.valid": f"data{HOSTILE}"}
    train({"task": "classify", "model.name": "cnn", "image.size": 16, "batch.size": 4} | data, HOSTILE)
    page = show(HOSTILE)
    assert texts(page, "h1") == [HOSTILE]
    assert page.title().startswith(HOSTILE)
    assert any(cell.endswith(f"data{HOSTILE}") for cell in texts(page, "details td"))
    assert page.locator("script, img").count() == 0


def test_every_text_of_a_log_stays_text(show):
    def everywhere(events):
        events[0] |= {"metric": HOSTILE, "device_name": HOSTILE, "transport": HOSTILE}
        for event in events:
            if event["event"] == "account":
                event["ranks"]["host"] = [HOSTILE, HOSTILE]
        validation = {"event": "valid", "step": 9, "loss": 1.5, HOSTILE: 0.5}
        warning = {"event": "warning", "kind": HOSTILE, "message": HOSTILE}
        end = {"event": "end", "reason": HOSTILE, "error": HOSTILE}
        return [*events, validation, validation | {"set": HOSTILE}, warning, end]

    run = rewrite(recorded("straggler", HOSTILE), everywhere)
    for runs in ([run], [run, recorded("labels")]):
        page = show(reported(*runs))
        assert f"rank 1 on '{HOSTILE}'" in page.locator(".finding", has_text="straggler").text_content()
        assert page.locator("script, img").count() == 0
