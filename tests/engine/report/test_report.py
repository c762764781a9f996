import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import markov_engine as me
from tests.samples import sticky_hmm, with_gaps
from tests.services import FAULTS, workflow

HOSTILE = [
    "<script>document.title='run'</script>",
    "</text></svg><img src=x onerror=\"document.title='run'\">",
    "$\\undefined{x}$ & ]]> -->",
    "\x1b[31m\x00\u202e日本語",
    '" onload="alert(1)',
]


def hostile_reports():
    random = np.random.default_rng(0)
    lists = [[HOSTILE[at] for at in np.sort(random.integers(5, size=6))] for _ in range(300)]
    data = me.Sequences.from_lists(lists, keys=[HOSTILE[at % 5] for at in range(300)])
    named = me.fit_hmm(me.Sequences.from_lists(lists, labels=lists))
    odd = me.Sequences.from_lists([HOSTILE[::-1] * 2], keys=HOSTILE[:1])
    cases = [(me.fit_chain(data, 2), None), (named, data), (me.fit_detector(data, 0.01), odd)]
    return [me.make_report(model, shown, HOSTILE[0]).html for model, shown in cases]


@pytest.fixture
def page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_page()


def test_in_a_browser_hostile_symbols_are_text_and_nothing_is_loaded(page, tmp_path):
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))
    for text in hostile_reports():
        # With no policy too, so that it is the escaping that is tested.
        for content in (text, re.sub("<meta http-equiv[^>]*>", "", text)):
            (path := tmp_path / "report.html").write_text(content)
            page.goto(path.as_uri())
            assert page.title() == page.inner_text("h1") == HOSTILE[0]
            assert not page.locator("script, img, [onload], [onerror]").count()
            assert "$\\undefined" in page.text_content("figure:has-text('undefined')")
    assert (problems, set(requests)) == ([], {path.as_uri()})


def test_three_thousand_symbols_make_a_small_page_that_says_what_it_leaves_out():
    values = np.random.default_rng(0).permutation(np.arange(30_000) % 3000).reshape(100, -1)
    text = me.make_report(me.fit_chain(values.tolist())).html
    assert len(text) < 500_000
    assert all(
        each in text for each in ("16 of 3,000 states", "30 of 3,000 symbols", "other 2,980")
    )


def test_a_detectors_example_has_its_surprising_step_marked():
    random = np.random.default_rng(0)
    detector = me.fit_detector([workflow(random) for _ in range(2000)])
    sessions = [FAULTS["inserted"](workflow(random), random) for _ in range(30)]
    verdicts = [each for each in detector.detect(sessions).to_pylist() if each["outlier"]]
    text, first = me.make_report(detector, sessions).html, verdicts[0]
    assert f"Outliers: {len(verdicts)} of 30" in text
    alone = me.make_report(detector, [sessions[first["key"]]]).html
    assert (
        f"<td>{first['position']}</td><td><mark>{sessions[first['key']][first['position']]}<"
        in alone
    )


@pytest.mark.parametrize("family", ["categorical", "gaussian", "gaussian-mixture", "poisson"])
def test_an_hmms_pictures_show_each_restart_and_each_events_state(family):
    random = np.random.default_rng(0)
    data = with_gaps(sticky_hmm(family, random).sample(4, 30), random)
    model = me.fit_hmm(data, 3, family, restarts=3, max_iterations=3)
    curves = {tuple(line.get_ydata()) for line in me.plots.training(model).axes[0].lines}
    assert curves == {run.log_likelihoods for run in model.training.restarts}
    assert me.make_report(model, data).html.count("<svg") == 4
    if family == "categorical":
        shades = [bar.get_facecolor() for bar in me.plots.decoded(model, data).axes[0].patches]
        states = model.decode(data, per_event=True)["state"].to_pylist()
        assert len(set(zip(shades, states, strict=True))) == len(set(shades)) == len(set(states))


@pytest.mark.parametrize("lists", [[["a"]], [["a", "a"], []], [["a", "b"], ["c", None, "d"]]])
@pytest.mark.parametrize(("order", "end"), [(0, False), (1, False), (1, True), (3, False)])
def test_the_smallest_chains_have_reports(lists, order, end):
    text = me.make_report(me.fit_chain(lists, order, end=end)).html
    assert (text.count("<svg"), re.findall(r"\bnan\b", text)) == (4, [])


def test_models_show_in_a_notebook_as_text():
    data = me.Sequences.from_lists([HOSTILE, HOSTILE[:2]], labels=HOSTILE[:2])
    chain = me.fit_chain(data)
    for each in (
        chain,
        me.fit_hmm(data, 2),
        me.fit_classifier(data),
        me.fit_detector(data),
        me.analyze(chain),
    ):
        assert "&lt;script&gt;" in each._repr_html_()
        assert "<script" not in each._repr_html_()


def test_dot_has_classes_arrows_and_quoted_names():
    chain = me.MarkovChain.from_matrix([[0.5, 0.5], [0, 1]], [1, 0], ['a"\\', "b"])
    text = me.to_dot(chain)
    assert re.findall(r'label="(transient|closed)"', text) == ["transient", "closed"]
    assert 's0 [label="a\\"\\\\"]' in text
    assert re.findall(r'(s\d -> s\d) \[label="([\d.]+)', text) == [
        ("s0 -> s0", "0.5"),
        ("s0 -> s1", "0.5"),
        ("s1 -> s1", "1"),
    ]
    if shutil.which("dot"):
        drawn = subprocess.run(
            ["dot", "-Tsvg"], input=text, text=True, capture_output=True, check=True
        )
        assert ">a&quot;\\<" in drawn.stdout
