"""Checks report.html in headless Chromium."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import dtrain as package
from image_files import encoded, photo, write_file
from programs import dtrain, flags, shard, train
from recorded_runs import recorded, report, rewrite
from sharing import shared_fixture

HOSTILE = "<script>alert('&')<img src=x>"
# Each name, and what the page shows of it.
HOSTILE_NAMES = [
    (HOSTILE, HOSTILE),
    ("' onclick='alert(1)' x='", "' onclick='alert(1)' x='"),
    ('"></bdi></table><style>*{x}', '"></bdi></table><style>*{x}'),
    ("&lt;b&gt; {0} %s", "&lt;b&gt; {0} %s"),
    ("=HYPERLINK(A1)", "=HYPERLINK(A1)"),
    ("a\x1b[2J\x07\rb", r"a\x1b[2J\x07\x0db"),
    ("\u202egpj.exe", r"\u202egpj.exe"),
    ("קטן 12", "קטן 12"),
    ("W" * 5000, "W" * 23 + "…" + "W" * 12 + " #8"),
    ("W" * 5001, "W" * 23 + "…" + "W" * 12 + " #9"),
    ("crane", "crane #10"),
    ("crane", "crane #11"),
    ("(others)", "(others) #12"),
    ("z" + "\u0301" * 30, "z" + "\u0301" * 30),
]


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


@shared_fixture
def thousand(folder):
    """A run with 1,000 classes, each of two validation samples. The hostile ones have more, which all look
    like the class after them."""
    features = np.random.default_rng(0).normal(size=(1000, 24)).astype(np.float32)
    names = [name for name, _ in HOSTILE_NAMES] + [
        f"class {label}" for label in range(len(HOSTILE_NAMES), 1000)
    ]
    samples = list(zip(features, range(1000), strict=True))
    mistaken = [
        (features[label + 1], label) for label in range(len(HOSTILE_NAMES)) for _ in range(40 - label)
    ]
    package.write_shards(samples, folder / "train", classes=names)
    package.write_shards(2 * samples + mistaken, folder / "valid", classes=names)
    keys = {"task": "classify", "data.train": folder / "train", "data.valid": folder / "valid"}
    keys |= {"model.width": 64, "model.layers": 1, "batch.size": 250, "optim.lr": 0.03}
    return train(keys | {"schedule.length": "20epochs", "valid.every": "20epochs"}, folder / "run").folder


def rows_of(page, selector):
    rows = page.locator(f"{selector} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def test_a_thousand_classes_show_the_weakest_first_and_a_matrix_of_the_most_confused(show, thousand):
    page = show(thousand)
    shown = [text for _, text in HOSTILE_NAMES]
    assert texts(page, "h2")[:3] == ["Findings", "Learning", "Classes"]
    assert "step 80, the best by accuracy: 2,469 samples of 1,000 classes" in texts(page, "#classes > p")[0]
    assert [row[:2] for row in rows_of(page, ".weakest")] == [
        [shown[label], f"{2 / (42 - label):.1%}"] for label in range(12)
    ]
    assert rows_of(page, ".confusions")[1] == [shown[1], shown[2], "39", "95.1%"]
    assert [int(count.replace(",", "")) for count in texts(page, ".histogram b")] == [14, *[0] * 8, 986]

    matrix = rows_of(page, ".matrix")
    assert [row[0] for row in matrix] == texts(page, ".matrix thead th")
    assert (len(matrix), matrix[-1][0]) == (25, "(others)")
    for label, name in enumerate(shown):
        assert matrix[label] == [name, *[""] * label, "2", str(40 - label), *[""] * (23 - label)]

    assert not page.locator(".all table").is_visible()
    page.locator(".all summary").press("Enter")
    assert page.locator(".all table").is_visible()
    assert len({row[0] for row in rows_of(page, ".all")}) == 1000
    assert (thousand / "report.html").stat().st_size < 400_000
    assert (thousand / "metrics.jsonl").stat().st_size < 60_000


def test_hostile_class_names_stay_text_in_the_page_the_terminal_and_json(show, thousand):
    page = show(thousand)
    assert page.locator("script, img, a, body style, [onclick]").count() == 0
    assert page.locator(".weakest bdi").nth(1).get_attribute("title") == f"label 1: {HOSTILE_NAMES[1][0]}"
    names = page.locator(".weakest bdi, .matrix tbody bdi")
    assert names.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    assert max(names.evaluate_all("all => all.map(one => one.offsetHeight)")) < 80
    printed = dtrain("eval", thousand, "--classes").stdout
    for text in (printed, page.locator("#classes").text_content()):
        assert all(shown in text for _, shown in HOSTILE_NAMES)
        assert not set(text) & set("\x1b\x07\r\u202e")
    (results,) = report(shutil.copytree(thousand, "copy"))["runs"][0]["by_class"]
    assert [one["name"] for one in results["classes"][: len(HOSTILE_NAMES)]] == [
        name for name, _ in HOSTILE_NAMES
    ]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1366), ("dark", 400)])
def test_the_classes_fit_the_window_and_the_strongest_cells_have_contrast(show, thousand, scheme, width):
    page = show(thousand, width, scheme)
    page.locator(".all summary").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    card = page.get_by_role("group", name="Confusion matrix")
    assert card.evaluate("card => card.scrollWidth > card.clientWidth") == (width < 1000)
    assert card.get_by_role("columnheader").count() == card.get_by_role("rowheader").count() == 25
    for cell in (".hit", ".miss"):
        page.locator(cell).first.evaluate("cell => cell.style.setProperty('--share', 1)")
        low, high = sorted(luminance(page, cell, style) for style in ("color", "backgroundColor"))
        assert (high + 0.05) / (low + 0.05) >= 4.5, cell


def test_a_detector_of_21000_classes_has_a_small_page_with_a_background(show):
    run = rewrite(
        recorded("labels"),
        lambda events: [*events, {"event": "valid", "step": 7, "loss": 1.0, "accuracy": 1.0}],
    )
    classes = [
        {"label": i, "name": f"n{i}", "count": 30_000, "predicted": 30_000, "hits": 9, "ap": (i + 1) / 21_000}
        for i in range(21_000)
    ]
    cells = [[-1, 5, 12_345], [5, -1, 77], [5, 6, 9], *([i, i - 1, 1] for i in range(7, 21_000))]
    results = {"set": "", "unit": "object", "scores": ["ap"], "min_score": 0.3, "min_iou": 0.5}
    results |= {"cells_left_out": 0, "classes": classes, "confusion": cells}
    (run / "by-class").mkdir()
    (run / "by-class/step-00000007.json").write_text(json.dumps([results]))
    page = show(reported(run))
    assert "a score of 0.3 or more, at an IoU of 0.5" in texts(page, "#classes > p")[0]
    matrix = rows_of(page, ".matrix")
    assert (matrix[0][0], matrix[0][-1], matrix[-1][:2]) == ("n5", "77", ["(background)", "12k"])
    assert texts(page, ".all summary") == ["The weakest 2,000 of 21,000 classes; --json has them all"]
    assert (run / "report.html").stat().st_size < 600_000
