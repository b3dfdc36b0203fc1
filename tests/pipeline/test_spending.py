"""Roles with their own endpoints, limits, the ledger and dry runs, through the real command."""

import json
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import mulligan as library
from mulligan.core.errors import LimitError
from tests.support.clerk import SHOP, clerk, command_line, compact
from tests.support.server import Response, completion, failure, says, serve

SECRET = "s3cret-0123456789"
THINKING = {"chat_template_kwargs": {"enable_thinking": False}, "token": SECRET}


@pytest.fixture
def mulligan(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return command_line(capsys)


def anyone(body):
    """The clerk, and every role that is shown no tools."""
    if "tools" in body:
        return clerk(body)
    return says('{"message_index": 2, "trigger": "Always", "diagnosis": "A typo", "recovery": "Copy the code"}')


@pytest.fixture
def server():
    with serve(anyone) as server:
        server.named = f"--env SHOP --model clerk --base-url {server.url}"
        yield server


def files():
    return b"".join(file.read_bytes() for file in sorted(Path("run").iterdir()))


def calls_by_role(mulligan):
    counts = Counter()
    for spent in mulligan("stats run --json")["spending"]:
        counts[spent["stage"], spent["role"]] += spent["usage"]["calls"]
    return counts


def write_config(server, more=""):
    top = f'run = "run"\nenv = "{SHOP}"\nmodel = "clerk"\nbase_url = "{server.url}"\n'
    Path("mulligan.toml").write_text(top + more)


def test_each_role_has_its_own_endpoint_key_and_fields(mulligan, server, monkeypatch):
    monkeypatch.setenv("ACTOR_KEY", "sk-actor")
    monkeypatch.setenv("OTHER_KEY", "sk-other")
    with serve(anyone) as keyed, serve(anyone) as unkeyed:
        write_config(
            server,
            f"""api_key_env = "ACTOR_KEY"
            extra.top_k = 1
            user_model = {{ name = "person", extra.top_k = 2 }}
            [[repair]]
            method = "ur"
            attempts = 1
            model = {{ name = "big", base_url = "{keyed.url}", api_key_env = "OTHER_KEY", extra.top_k = 3 }}
            [[repair]]
            method = "sr"
            model = {{ name = "small", base_url = "{unkeyed.url}" }}""",
        )
        mulligan("run")

    def seen(server):
        pairs = zip(server.requests, server.headers, strict=True)
        return {(body["model"], body.get("top_k"), headers.get("authorization")) for body, headers in pairs}

    assert seen(server) == {("clerk", 1, "Bearer sk-actor"), ("person", 2, "Bearer sk-actor")}
    assert seen(keyed) == {("big", 3, "Bearer sk-other")}
    assert seen(unkeyed) == {("small", None, None)}
    counted = calls_by_role(mulligan)
    assert (counted["repair", "user"], counted["collect", "actor"]) == (1, 2)
    assert sum(counted.values()) == len(server.requests + keyed.requests + unkeyed.requests)


def test_extra_fields_identify_a_job_and_are_never_stored(mulligan, server):
    extra = f"--extra {compact(**THINKING)}"
    first = mulligan(f"collect run {server.named} --json")["job"]
    assert mulligan(f"collect run {server.named} {extra} --json")["job"] != first
    assert server.requests[-1].items() >= THINKING.items()
    assert "pass --extra again" in mulligan("repair run --env SHOP", 2)
    with serve(lambda body: failure(503, json.dumps(body["token"]))) as echo:
        assert "[extra]" in mulligan(f"repair run --env SHOP --base-url {echo.url} {extra} --method sr", 2)
    assert SECRET.encode() not in files()


def test_a_stored_name_is_never_read_as_a_table(mulligan, server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", SECRET)
    name = compact(name="clerk", base_url=server.url, api_key_env="OTHER_KEY")
    library.collect("run", env=SHOP, model={"name": name}, base_url=server.url)
    mulligan("eval run --env SHOP")
    assert SECRET not in str(server.headers)


def test_a_limit_is_exact_wastes_no_reply_and_changes_no_result(mulligan, server):
    line = f"collect run {server.named} --samples 8 --call-limit 3"
    for stops in range(1, 6):
        assert "--call-limit, after 3 calls and 45 tokens" in mulligan(line, 3)
        assert len(server.requests) == 3 * stops
        assert mulligan("stats run --json")["unscored"] == 0
    assert mulligan(f"{line} --json")["failed"] == 8
    assert len(server.requests) == 16
    assert calls_by_role(mulligan) == {("collect", "actor"): 16}


@pytest.mark.parametrize("limit", ["--token-limit 70", "--cost-limit 0.1 --price 1000 2500"])
def test_concurrent_calls_pass_a_limit_by_one_call_at_most(mulligan, server, limit):
    assert limit.split()[0] in mulligan(f"collect run {server.named} --samples 16 {limit}", 3)
    assert len(server.requests) == 5


def test_a_server_without_usage_is_held_to_a_limit(mulligan):
    with serve(lambda body: Response(body={"choices": [{"message": clerk(body)}]})) as server:
        with pytest.raises(LimitError):
            library.collect("run", env=SHOP, model="m", base_url=server.url, samples=50, token_limit=500)
        assert len(server.requests) < 5
    assert "reported no usage" in mulligan("stats run")


def test_a_limit_holds_across_the_stages_of_a_run(mulligan, server):
    write_config(server, "call_limit = 1000\nprice = [1, 2]")
    mulligan("run --call-limit 9", 3)
    assert len(server.requests) == 9
    assert len(calls_by_role(mulligan)) > 1
    mulligan("run")
    spending = mulligan("stats run --json")["spending"]
    assert sum(spent["cost"] for spent in spending) == pytest.approx(len(server.requests) * 20e-6)
    assert len({json.dumps(body) for body in server.requests}) == len(server.requests)


def test_a_critics_calls_are_counted_and_limited(mulligan):
    with serve(lambda body: says("No idea.") if "tools" in body else anyone(body)) as server:
        mulligan(f"collect run --env SHOP --model clerk --base-url {server.url} --samples 3")
        mulligan("diagnose run --critic-model judge --call-limit 2", 3)
        assert mulligan("diagnose run --critic-model judge --call-limit 2 --json")["causes"] == {"wrong_plan": 3}
    assert calls_by_role(mulligan)["diagnose", "critic"] == 3


def test_a_stop_between_a_cut_reflection_and_its_retry_loses_neither(mulligan):
    def wordy(body):
        return clerk(body) if "tools" in body else completion(says("I wrote A18, and"), finish_reason="length")

    with serve(wordy) as server:
        mulligan(f"collect run --env SHOP --model clerk --base-url {server.url}")
        for _ in range(3):
            mulligan("repair run --env SHOP --method reflexion --call-limit 1", 3)
    assert len({json.dumps(body) for body in server.requests}) == len(server.requests) == 5


def test_roles_share_an_endpoints_cap_on_requests(mulligan):
    slots, crowded = threading.Semaphore(2), []

    def narrow(body):
        crowded.append(not slots.acquire(blocking=False))
        time.sleep(0.01)
        slots.release()
        return anyone(body)

    with serve(narrow) as server:
        named = f"--env SHOP --model clerk --base-url {server.url} --max-requests 2"
        mulligan(f"collect run {named} --samples 6")
        mulligan(f"repair run {named} --method ur --user-model person --attempts 1")
    assert {body["model"] for body in server.requests} == {"clerk", "person"}
    assert not any(crowded)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cost-limit 1", "needs the price of the actor"),
        ("--cost-limit 1 --price 1 1 --user-model person", "needs the price of the user"),
        ('--user-model {"name":"u","base_ur":"x"}', "did you mean base_url?"),
        ('--user-model {"name":"u","api_key_env":"HOME"}', "pass its base URL too"),
        ('--user-model {"name":"u","local":true,"extra":{"a":1}}', "give the model a base URL"),
        ('--extra {"token":' + SECRET, "not JSON"),
        ('--extra {"stream":true}', "decides the field stream"),
    ],
)
def test_a_bad_role_is_refused_before_anything_is_spent(mulligan, server, words, message):
    said = mulligan(f"collect run {server.named} {words}", 2)
    assert message in said and SECRET not in said
    assert not server.requests and not Path("run").exists()


@pytest.mark.parametrize(
    "stage",
    [
        "collect --samples 5",
        "diagnose --critic-model judge --replay-budget 8 --replay-samples 4",
        "skills --miner-model miner --overwrite",
        "repair --method sr,ur,forward --user-model person",
        "repair --method agent-r",
        "repair --method reflexion --pass-mark 0.5",
        "reflect --trials 3 --reflector-model sage",
        "eval --baseline old",
    ],
)
def test_a_dry_run_bounds_the_stage_and_allows_for_stored_work(mulligan, server, stage):
    mulligan(f"collect run {server.named} --samples 2")
    if stage.startswith("skills"):  # it needs a success to contrast with
        mulligan(f"repair run {server.named} --method kr")
    line = stage.replace(" ", f" run {server.named} ", 1)
    before, asked = files(), len(server.requests)
    estimate = mulligan(f"{line} --dry-run --json")
    assert (files(), len(server.requests)) == (before, asked)
    assert [endpoint["address"] for endpoint in estimate["endpoints"]] == [server.url]

    mulligan(line)
    made = len(server.requests) - asked
    assert made / 4 <= estimate["expected"]["calls"] <= made * 4
    assert made <= estimate["at_most"]["calls"]
    left = mulligan(f"{line} --dry-run --json")["expected"]["calls"]
    assert left == 0 or (stage.startswith("diagnose") and left < estimate["expected"]["calls"])


def test_a_dry_run_of_a_config_makes_no_run_and_shows_no_secret(mulligan, server):
    write_config(server, f'price = [1, 2]\nextra.token = "{SECRET}"')
    config = Path("mulligan.toml")
    config.write_text(config.read_text().replace("http://", f"http://me:{SECRET}@"))
    said = mulligan("run --dry-run")
    assert server.url in said and "references of 1 tasks" in said and SECRET not in said
    estimate = library.run(dry_run=True)
    assert [line.stage for line in estimate.lines] == ["eval", "collect", "repair"]
    assert 0 < estimate.expected.cost < estimate.at_most.cost
    assert not server.requests and not Path("run").exists()
    mulligan("run")
    assert len(server.requests) <= estimate.at_most.calls
    assert library.run(dry_run=True).expected.calls == 0
