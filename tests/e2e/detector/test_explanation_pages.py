import pytest
from matplotlib.figure import Figure

from tests.fitted import save_fitted
from upstander import Detector
from upstander.reports.explanation import Finding, drivers_page, verdict_page
from upstander_common.errors import UpstanderError
from upstander_detector.detector import Explanation, Verdict
from upstander_detector.evaluation.reliability import plot_reliability
from upstander_detector.explain.drivers import drivers
from upstander_detector.explain.words import Word


@pytest.fixture(scope="module")
def detector(tmp_path_factory, make_plan):
    return Detector.load(save_fitted(tmp_path_factory.mktemp("explained") / "model", make_plan()))


def explained(label, **weights):
    return Explanation(label, 1.0, [Word(word, 0, 1, weight) for word, weight in weights.items()])


def test_pages_show_the_text_as_given_and_fetch_nothing(detector, page, tmp_path):
    text = '<img src=x onerror="document.title=1"> you  idiot &amp; ½ {{7*7}}\n</blockquote>'
    path, requests = tmp_path / "page.html", []
    path.write_bytes(verdict_page(text, Finding.of(detector, text, detector.explain(text))))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert page.locator("blockquote").text_content() == text
    assert "idiot" in page.locator("blockquote mark").all_text_contents()
    path.write_bytes(drivers_page(drivers([explained("<i>", **{"<img src=x>": 1})], ["<i>"]), []))
    page.reload()
    assert page.locator("bdi").all_text_contents() == ["<i>", "<img src=x>"]
    assert set(requests) == {path.as_uri()}


def test_a_flagged_message_is_headed_so_though_its_likeliest_label_is_harmless(page):
    scores = {"none": 0.4, "age": 0.25, "gender": 0.35}
    verdict = Verdict("none", scores, 0.6, True, 0.4, "flag", True)
    words = [Word("thanks", 0, 6, 2.0), Word("witch", 7, 12, -1.5)]
    finding = Finding(verdict, Explanation("none", 1.0, words), ["none"])
    page.set_content(verdict_page("thanks witch", finding).decode())
    shown = [page.inner_text(part) for part in ("h1", "#action", "#harm", "blockquote .for")]
    assert shown == ["Flagged: gender", "flag", "0.60", "witch"]
    assert page.locator("tr").nth(1).inner_text().split() == ["witch", "+1.50"]


@pytest.mark.parametrize("width", [360, 700, 1200])
def test_the_words_of_a_file_stay_whole_and_every_count_is_named(page, width):
    found = [explained(label, discrimination=2, a=1) for label in ("age", "age", "gender", "none")]
    page.set_viewport_size({"width": width, "height": 700})
    page.set_content(drivers_page(drivers(found, ["age", "gender", "none"]), ["none"]).decode())
    lines = page.locator("td bdi").evaluate_all("all => all.map(w => w.getClientRects().length)")
    assert lines == [1] * 6
    assert page.locator(".count").all_inner_texts() == ["2 messages", "1 message", "1 message"]
    bars = page.locator(".bar div").evaluate_all("all => all.map(bar => bar.className)")
    assert bars == ["for"] * 4 + ["against"] * 2
    assert "blue words make it look harmless" in page.inner_text("#key")
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("name", ["plot.png", "plot.svg"])
def test_the_plots_legend_covers_no_data_and_it_replaces_only_a_plot(tmp_path, monkeypatch, name):
    bins = [{"confidence": n / 10, "accuracy": 1.0, "rows": 3} for n in range(2, 10)]
    result, path, drawn, save = (
        {"reliability": bins, "calibration_error": 0.4},
        tmp_path / name,
        [],
        Figure.savefig,
    )
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: drawn.append(f) or save(f, *a, **k))
    for _ in range(2):
        plot_reliability(result, path)
    drawn[0].draw_without_rendering()
    (legend,) = drawn[0].legends
    assert not any(legend.get_window_extent().overlaps(a.get_tightbbox()) for a in drawn[0].axes)
    path.write_bytes(b"a photograph")
    with pytest.raises(UpstanderError, match="not a plot that Upstander wrote"):
        plot_reliability(result, path)
