"""One model on several servers."""

import asyncio
import threading
import time
from pathlib import Path

import pytest

import mulligan
from mulligan import MulliganError, Task
from mulligan.core.errors import LimitError
from mulligan.core.messages import Message
from mulligan.core.model import Request, Sampling
from mulligan.models.address import split_urls
from mulligan.models.fleet import control
from mulligan.models.fleet.listing import short_name
from mulligan.pipeline.metering import Account
from mulligan.pipeline.options import AgentOptions
from mulligan.pipeline.roles import actor, helper, run_address
from mulligan.store import Store
from tests.fleet.mocks import BigBank, Mock, amount_in, serving, urls
from tests.support.clerk import command_line, compact
from tests.support.server import Response, says


@pytest.fixture
def three():
    with serving(Mock(), Mock(), Mock()) as mocks:
        yield mocks


def collect(mocks, run="run", **options):
    for mock in mocks:
        mock.server.requests.clear()
    return mulligan.collect(run, **{"env": BigBank, "model": "m", "base_url": urls(mocks), "concurrency": 8} | options)


def trees(mocks):
    return [{amount_in(body) for body in mock.server.requests} for mock in mocks]


def test_a_task_stays_on_one_server_through_samples_stages_and_any_order_of_the_list(three):
    collect(three, samples=2)
    mulligan.repair(
        "run", env=BigBank, method="kr", attempts=1, failures=20, concurrency=8
    )  # from the stored addresses
    homes = trees(three)
    assert sum(map(len, homes)) == 30
    assert all(homes)
    collect(three[::-1], "another", seed=1)
    assert trees(three) == homes


def test_tasks_that_open_with_the_same_words_are_spread_too(three):
    class Greeted(BigBank):
        @classmethod
        def tasks(cls, split):
            return [Task(id=n, prompt="Deposit 1.", data={"amount": n, "split": split}) for n in range(45)]

    collect(three, env=Greeted)
    assert all(mock.server.requests for mock in three)


def test_a_crowded_server_hands_on_the_overflow(three):
    together = threading.Barrier(40)
    for mock in three:
        mock.before_reply = lambda body: together.wait(20) * 0 or says("No.")
    assert collect(three, tasks=1, samples=40, concurrency=40).failed == 40
    least, _, most = sorted(len(mock.server.requests) for mock in three)
    assert 0 < least < 17 <= most <= 2 * least + 17


@pytest.mark.parametrize("how", ["dies", "freezes", "only fails"])
def test_losing_a_server_moves_its_trees_alone_and_costs_no_episode(three, how, monkeypatch):
    monkeypatch.setattr(control, "SECONDS_TO_ANSWER", 0.5)
    collect(three, "before", tasks=30)
    homes, lost, thaw = trees(three), three[0], threading.Event()

    def fail(body):
        lost.server.is_down = how == "dies"
        if how == "freezes":
            lost.listing = lambda: thaw.wait() and []
            thaw.wait()
        return 500

    lost.before_reply = fail
    result = collect(three, tasks=30)
    thaw.set()
    assert (result.episodes, result.failed, result.unscored) == (30, 30, 0)
    _, second, third = trees(three)
    assert (second - homes[0], third - homes[0], second | third) == (homes[1], homes[2], set(range(100, 130)))


def test_a_long_retry_ends_when_the_server_is_lost(three):
    def busy(body):
        three[0].is_ready = False
        return Response(503, "", {"retry-after": "50"})

    three[0].before_reply = busy
    assert collect(three, tasks=20).unscored == 0
    assert len(three[0].server.requests) == len(trees(three)[0])


def test_a_server_is_taken_back_and_losing_all_is_waited_out(three):
    def ask(amount):
        return Request((Message(role="user", content=f"Deposit {amount}."),), (), Sampling(), 0)

    async def spread(model):
        for mock in three:
            mock.server.requests.clear()
        await asyncio.gather(*(model.complete(ask(amount)) for amount in range(16)))
        return trees(three)

    async def scenario():
        async with actor(AgentOptions(model="m", base_url=urls(three)), Path("run")).open() as model:
            homes = await spread(model)
            for mock in three:
                mock.server.is_down = True
            waiting = asyncio.create_task(spread(model))
            await asyncio.sleep(0.3)
            three[1].server.is_down = False
            assert (await waiting)[1] == set(range(16))
            three[0].server.is_down = three[2].server.is_down = False
            while await spread(model) != homes:
                await asyncio.sleep(0.05)

    asyncio.run(asyncio.wait_for(scenario(), 20))


def test_with_no_server_the_command_stops_and_stores_no_failure(three):
    for mock in three:
        mock.server.is_down = True
    with pytest.raises(MulliganError, match="no server is ready") as stop:
        collect(three)
    assert all(url in str(stop.value) for url in urls(three))
    three[2].server.is_down = False
    assert collect(three, tasks=4).failed == 4


def test_a_request_that_every_server_refuses_is_one_unscored_episode(three):
    for mock in three:
        mock.before_reply = lambda body: 500 if amount_in(body) == 101 else None
    result = collect(three, tasks=6)
    assert (result.failed, result.unscored) == (5, 1)


def test_addresses_are_no_part_of_a_job(three):
    job = collect(three, tasks=4).job
    assert collect(three[:1], tasks=4).job == job
    assert not three[0].server.requests


def test_each_server_keeps_to_max_requests(three):
    inside, most = [], dict.fromkeys(three, 0)

    def counting(mock):
        def count(body):
            inside.append(mock)
            most[mock] = max(most[mock], inside.count(mock))
            time.sleep(0.02)
            inside.remove(mock)

        return count

    for mock in three:
        mock.before_reply = counting(mock)
    collect(three, tasks=30, concurrency=30, max_requests=2)
    assert max(most.values()) == 2


def test_keys_go_only_where_they_were_named_and_the_dry_run_says_so(three, monkeypatch, capsys):
    command, (one, two, other) = command_line(capsys), urls(three)
    for name, value in {"MY_KEY": "mine", "OPENAI_API_KEY": "theirs", "OPENAI_BASE_URL": one}.items():
        monkeypatch.setenv(name, value)

    def recipients(options):
        listed = command(f"collect run --env SHOP --dry-run --json {options}")["endpoints"]
        return {endpoint["address"]: endpoint["sent_key"] for endpoint in listed}

    assert recipients(f"--model m --base-url {one} --base-url {two},{other}") == {one: True, two: False, other: False}
    table = compact(name="m", base_url=[two, other], api_key_env="MY_KEY")
    assert recipients(f"--model {table}") == {two: True, other: True}
    assert not any(mock.server.keys for mock in three)

    collect(three[:2], tasks=8)
    collect(three[1:], tasks=16, api_key_env="MY_KEY")
    assert [mock.server.keys for mock in three] == [{"Bearer theirs"}, {None, "Bearer mine"}, {"Bearer mine"}]
    three[2].server.keys.clear()
    mulligan.repair("run", env=BigBank, method="retry", attempts=1)
    assert three[2].server.keys == {None}


def test_no_password_is_stored(three):
    collect(three, tasks=2, base_url=",".join(url.replace("//", "//me:se,cret@") for url in urls(three)))
    assert run_address(Path("run"))["base_url"] == ",".join(urls(three))


def test_servers_of_different_models_are_refused_before_any_request(three):
    three[1].root = "/models/other"
    with pytest.raises(MulliganError, match="must all hold the same model"):
        collect(three)
    assert not any(mock.server.requests for mock in three)


def test_one_model_may_lie_in_two_places(three):
    three[1].root = "/disk/hub/models--org--base/snapshots/0a1b"
    assert collect(three, tasks=2).failed == 2
    assert short_name(three[1].root) == short_name("org/base") != short_name("org/base-instruct")


def test_a_list_holds_each_url_once():
    assert split_urls(["http://a/v1, http://b/v1?x=1,2,", "http://a/v1"]) == ["http://a/v1", "http://b/v1?x=1,2"]


def test_a_fleet_and_a_role_on_one_of_its_servers_do_not_wait_for_each_other_at_a_limit(three):
    three[0].before_reply = lambda body: says("Hello.")
    three[1].is_ready = False
    options = AgentOptions(model="m", base_url=urls(three[:2]), max_requests=1, call_limit=1)
    roles = actor(options, Path("run")), helper(options, Path("run"), "user", {"name": "u", "base_url": three[0].url})
    request = Request((Message(role="user", content="Hi."),), (), Sampling(), 0)

    async def both(account):
        async with roles[0].open() as fleet, roles[1].open() as user, asyncio.timeout(10):
            asked = (account.metered(*each).complete(request) for each in zip(roles, (fleet, user), strict=True))
            return await asyncio.gather(*asked, return_exceptions=True)

    with Store.open("run", "create") as store:
        reply, stop = asyncio.run(both(Account(store, options, "collect", "work")))
    assert (reply.message.content, type(stop)) == ("Hello.", LimitError)
