"""The report in real Chromium."""

import json
import shutil
from functools import partial

import pytest

import mulligan
from mulligan.core.episode import Review
from mulligan.core.messages import Message, ToolCall
from mulligan.core.tree import Event
from mulligan.store import Store
from tests.report.runs import SKILL, episode, repaired_run, written_run
from tests.support.bank import Bank
from tests.support.loops import converse
from tests.support.scripted import Scripted, careful_teller, careless_teller

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)  # it bounds only a failure, so a busy machine is no reason for one
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET.split()).new_page()


@pytest.fixture
def visit(page):
    """Opens a report. The test fails if the page meets an error, or asks for anything."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error.stack),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.is_navigation_request() or problems.append(request.url),
    }

    def open_report(report, place="", width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto("about:blank")
        page.goto(report.out.as_uri() + place)
        return page

    for event, listener in listeners.items():
        page.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert problems == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return mulligan.view(repaired_run(tmp_path_factory.mktemp("report") / "run"))


def test_the_overview_gives_the_change_and_leads_to_the_episodes(visit, report):
    page = visit(report)
    expect(page.locator(".headline")).to_contain_text("Success rose: +100 points")
    expect(page.locator("tr", has_text="no fault")).to_contain_text("0/6 of 6")
    page.locator("button.opens").click()
    expect(page.locator("tr.part")).to_have_count(2)
    page.get_by_text("0 newly fail, 6 newly pass").click()
    page.get_by_text("before beside after").first.click()
    expect(page.locator(".branch > .head")).to_contain_text(["careless", "careful"])
    page.go_back()
    page.locator("td.wide a").first.click()
    expect(page.get_by_role("status")).to_contain_text("6 of 30 episodes")


def test_a_link_shows_the_failure_beside_its_repair(visit, report):
    repair = next(b.episode for b in mulligan.show(report.out.parent).branches if b.episode.method == "sr")
    page, amount = visit(report, f"#episode={repair.id[:8]}"), repair.task.data["amount"]
    failed, passed = page.locator(".branch.failed"), page.locator(".branch.passed")
    expect(failed.locator(".wrong .code")).to_have_text(f"deposit(amount={amount + 1})")
    expect(failed.locator(".evidence")).to_contain_text("wrong arguments")
    expect(failed.locator(".trained")).to_have_count(0)
    expect(passed.locator(".trained .text")).to_have_text([f"deposit(amount={amount})", "Done."])
    expect(passed.locator(".guidance")).to_contain_text(SKILL)
    assert failed.bounding_box()["y"] == passed.bounding_box()["y"]


def test_the_keyboard_searches_moves_and_switches_the_theme(visit, report):
    page = visit(report)
    page.keyboard.press("/")
    page.keyboard.type('"deposit 13."\n')
    expect(page.locator(".row")).to_have_count(3)
    for key, method in (("j", "forward"), ("l", "sr"), ("k", "forward")):
        page.keyboard.press(key)
        expect(page.locator(".branch.passed > .head strong")).to_have_text(method)
    page.get_by_label("Outcome").select_option("failed")
    page.reload()
    expect(page.locator(".row")).to_have_count(1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(251, 251, 249)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 25)")


@pytest.mark.parametrize("place", ["", "#view=episodes"])
def test_a_narrow_screen_does_not_scroll_sideways(visit, report, place):
    page = visit(report, place, width=360)
    assert page.locator("body").bounding_box()["width"] == page.evaluate("document.documentElement.scrollWidth")


def test_text_stays_text(visit, tmp_path):
    markup = "</script><!--<script>document.title='ran'</script><img src=x.png onerror=alert(1)> $data \u202eevil\x00"
    spelt = markup.replace("\u202e", "<U+202E>").replace("\x00", "<U+0000>")
    failure = episode("aaaa", markup, "long " * 1000, family=markup, guidance=markup, model=markup, error=markup)
    page = visit(mulligan.view(written_run(tmp_path, [failure], [markup])))
    page.locator("tbody th a", has_text="evil").click()
    expect(page.locator(".step.user .text")).to_have_text(spelt)
    expect(page.locator(".evidence .text")).to_have_text(spelt)
    page.get_by_text("Show all 5,000 characters").click()
    assert page.locator(".wrong .said > .text").text_content() == "long " * 1000
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title().endswith("Mulligan")


def test_the_policy_refuses_anything_that_the_page_does_not_hold(page, report):
    (report.out.parent / "other.js").write_text("document.title = 'ran'")
    (changed := report.out.with_name("changed.html")).write_text(
        report.out.read_text("utf-8") + "<script src='other.js'></script><script>document.title = 'ran'</script>",
        "utf-8",
    )
    page.goto(changed.as_uri())
    assert page.title() == "run · Mulligan"


def test_a_sample_says_so_and_says_how_to_get_a_missing_episode(visit, report, tmp_path):
    page = visit(mulligan.view(report.out.parent, out=tmp_path / "few.html", limit=1), "#episode=0123456789")
    expect(page.locator(".sample")).to_contain_text("a sample of")
    expect(page.locator(".detail")).to_contain_text("mulligan view RUN --episode 0123456789")


def test_an_earlier_evaluation_can_be_chosen(visit, tmp_path):
    for policy, name in ((careless_teller, "old"), (careful_teller, "new")):
        mulligan.evaluate(tmp_path, env=Bank, model=Scripted(policy, name), suites="clean")
    page = visit(mulligan.view(tmp_path))
    expect(page.locator("tr", has_text="no fault")).to_contain_text("6/6 of 6")
    page.get_by_label("Evaluation").select_option(index=0)
    expect(page.locator("tr", has_text="no fault")).to_contain_text("0/6 of 6")


def empty(run):
    written_run(run, [])


def imported(run):
    messages = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Sorry."}]
    (logs := run.parent / "logs.jsonl").write_text(json.dumps({"messages": messages}))
    mulligan.import_episodes(run, logs)


def evaluated(run):
    mulligan.evaluate(run, env=Bank, model=Scripted(careful_teller), tasks=2, samples=2, temperature=1, min_rate=0.5)


def perturbed(run):
    mulligan.collect(run, env=Bank, model=Scripted(careful_teller), tasks=1)
    mulligan.repair(run, env=Bank, method="perturb")


def revised(run):
    def policy(request):
        return (careful_teller if request.seed % 2 else careless_teller)(request) if request.tools else "bad"

    mulligan.collect(run, env=Bank, model=Scripted(careless_teller), tasks=1)
    mulligan.repair(run, env=Bank, model=Scripted(policy), method="agent-r", agent_r={"iterations": 2})


def own_loop(run):
    agent = partial(converse, shown=lambda messages: [*messages, {"role": "system", "content": "Be brief."}])
    mulligan.collect(run, env=Bank, agent=agent, model=Scripted(lambda request: "No."), tasks=1)


def users_call(run):
    one, made = (
        episode("aaaa", "Hi.", "Restart it."),
        Message(role="assistant", tool_calls=(ToolCall(name="restart", arguments={}),)),
    )
    written_run(run, [one.model_copy(update={"path": (*one.path, Event(kind="aside", author="user", message=made))})])


def rolled_out(run):
    with Store.open(written_run(run, [episode("aaaa", "Hi.", "No.", method="grpo")]), "write") as store:
        store.put_review(store.episode("aaaa"), Review(rejection="on_policy_rollout"))


@pytest.mark.parametrize(
    ("make", "in_overview", "in_episodes"),
    [
        (empty, "holds no episode yet", "This file holds no episode."),
        (imported, "1 without a score", "logs.jsonl, line 1"),
        (evaluated, "The gate", "eval-clean"),
        (perturbed, "perturb", "gets loss"),
        (revised, "agent-r-search", "agent-r-search"),
        (own_loop, "Not diagnosed yet: 1 failure", "the model saw, as system: Be brief."),
        (users_call, "From failures to examples", "the agent never saw it"),
        (rolled_out, "grpo", "scored by reward"),
    ],
)
def test_every_kind_of_run_makes_sense(visit, tmp_path, make, in_overview, in_episodes):
    make(tmp_path / "run")
    page = visit(mulligan.view(tmp_path / "run"))
    overview = page.locator("main").text_content()
    page.keyboard.press("e")
    episodes = page.locator(".detail").text_content()
    assert in_overview in overview
    assert in_episodes in episodes
    assert not any(word in overview + episodes for word in ("undefined", "NaN", "null", "[object"))
