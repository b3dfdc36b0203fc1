import json
from collections import Counter

import pytest

import mulligan
from mulligan import MulliganError, call
from mulligan.cli import main
from mulligan.core.errors import ModelError
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.evaluation.bench.items import read_items
from mulligan.methods.perturb.turns import Turn
from mulligan.models.lineage import FILE_NAME, Lineage
from tests.support.bank import Bank
from tests.support.desk import Cellar
from tests.support.scripted import Scripted, stored
from tests.support.server import calls, says, serve


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def oracle(file):
    """Answers each item with its gold turn."""
    gold = {json.dumps(row["messages"]): row["ground_truth"] for row in rows_of(file)}

    def policy(request):
        text = gold[json.dumps([message.to_openai() for message in request.history])]
        if not request.tools:
            return text
        return Message(role="assistant", content=text.partition("<tool_call>")[0], tool_calls=Turn.read(text).calls)

    return Scripted(policy, name="oracle")


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    run = tmp_path_factory.mktemp("warehouse")
    return run, mulligan.bench_build(run, env="warehouse", train_items=12, test_items=24)


@pytest.fixture
def bank(tmp_path):
    return mulligan.bench_build(tmp_path, env=Bank, train_items=8, test_items=48)


def test_items_are_balanced_disjoint_and_beside_their_clean_episodes(warehouse):
    run, built = warehouse
    train, test = (rows_of(built.splits[split].file) for split in ("train", "test"))
    assert Counter(row["perturbation"] for row in test) == dict.fromkeys(["swap", "repeat", "omit", "argument"], 6)
    assert not {row["task"] for row in train} & {row["task"] for row in test}
    for method in ("perturb", "demonstration"):
        examples = [episode.task.id for episode, review in stored(run, method=method) if review and review.trained]
        assert sorted(examples) == sorted(row["task_id"] for row in train)
    omitted = next(row for row in test if row["perturbation"] == "omit")
    assert "unknown" in omitted["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert mulligan.audit(run, env="warehouse").violations == []
    assert mulligan.bench_build(run, env="warehouse", train_items=12, test_items=24) == built


def test_tasks_with_several_calls_meet_every_perturbation(warehouse):
    long = [episode for episode, _ in stored(warehouse[0], method="perturb") if "order" in episode.task.family]
    for split in ("train", "test"):
        assert len({episode.variant.partition(":")[0] for episode in long if episode.split == split}) == 4


def test_every_gold_answer_passes_every_check_and_prose_passes_none(warehouse):
    run, built = warehouse
    prose = Scripted(lambda request: "All good.")
    result = mulligan.bench_score(run, env="warehouse", model=oracle(built.splits["test"].file), baseline=prose)
    assert {share.rate for by_k in result.model.repair.values() for share in by_k.values()} == {1}
    checks = {name: share.rate for name, share in result.model.checks.items()}
    assert checks.pop("redundant_calls") == 0
    assert (len(checks), set(checks.values())) == (6, {1})
    assert result.baseline.repair["all"][5].rate == result.baseline.checks["answers_verified"].rate == 0
    assert result.baseline.checks["answers_without_a_call"].rate == 1
    assert 0 < result.change["all"][1].interval[0] < result.change["all"][1].interval[1] == 1


def test_a_text_game_is_scored_on_its_moves(tmp_path):
    file = mulligan.bench_build(tmp_path, env=Cellar, train_items=0, test_items=8).splits["test"].file
    waiter = Scripted(lambda request: "wait")
    result = mulligan.bench_score(tmp_path, env=Cellar, model=oracle(file), baseline=waiter, samples=1)
    assert result.change["all"][1].difference == result.model.checks["result_consistency"].rate == 1


def test_a_quota_that_cannot_be_filled_is_said_plainly(tmp_path, capsys):
    main(
        [
            "bench",
            "build",
            str(tmp_path),
            "--env",
            "tests.support.bank:Bank",
            "--test-items",
            "0",
            "--train-items",
            "40",
        ]
    )
    assert "24 short: the tasks allow no more of swap, repeat, omit" in capsys.readouterr().out


def test_dev_items_come_from_tasks_that_gave_no_example(tmp_path, bank):
    built = mulligan.bench_build(tmp_path, env=Bank, train_items=0, test_items=99, split="dev", dev_share=0.99)
    train = {row["task"] for row in rows_of(bank.splits["train"].file)}
    assert len(train) + built.splits["dev"].tasks == 6
    assert not train & {row["task"] for row in rows_of(built.splits["dev"].file)}


def test_a_perturbation_that_was_rejected_for_training_is_no_dev_item(tmp_path):
    class Idle(Bank):
        def reference(self):
            return [call("balance"), "Done."]

        def verify(self, answer):
            return True

    for sizes in ({"test_items": 0}, {"train_items": 0, "split": "dev", "dev_share": 0.99}):
        with pytest.raises(MulliganError, match="passes_doing_nothing"):
            mulligan.bench_build(tmp_path, env=Idle, **sizes)


def test_a_vetoed_example_leaves_the_file(tmp_path, bank):
    vetoed = rows_of(bank.splits["train"].file)[0]["id"]
    (labels := tmp_path / "labels.jsonl").write_text(json.dumps({"id": vetoed, "veto": True}))
    mulligan.label(tmp_path, labels)
    built = mulligan.bench_build(tmp_path, env=Bank, train_items=8, test_items=0).splits["train"]
    assert vetoed not in built.file.read_text()
    assert built.items == bank.splits["train"].items


def test_items_read_alike_from_an_array_with_nulls(tmp_path, bank):
    rows = rows_of(bank.splits["test"].file)
    for row in rows:
        row["group"] = row["messages"][0]["tool_call_id"] = row["tools"][0]["function"]["description"] = None
    (file := tmp_path / "rows.json").write_text(json.dumps(rows, indent=1))
    read, clean = read_items(file), read_items(bank.splits["test"].file)
    assert [(item.history, item.gold, item.group) for item in read] == [(i.history, i.gold, i.group) for i in clean]


def test_repair_at_k_and_intervals_by_task(tmp_path, bank):
    right, asked = oracle(bank.splits["test"].file).policy, Counter()

    def one_in_five(request):
        asked[key := str(request.history)] += 1
        return right(request) if asked[key] == 1 else request.history[2].tool_calls[0]

    result = mulligan.bench_score(tmp_path, model=Scripted(one_in_five))
    shares = result.model.repair["all"]
    assert [shares[k].rate for k in (1, 3, 5)] == pytest.approx([0.2, 0.6, 1])
    assert (shares[5].scored, shares[5].tasks, round(shares[5].interval[0], 2)) == (18, 6, 0.61)
    assert result.model.checks["redundant_calls"].rate == pytest.approx(0.8)
    assert "executability" not in result.model.checks


def test_an_outage_is_unscored_and_only_it_is_asked_again(tmp_path, bank):
    healthy = oracle(bank.splits["test"].file)

    def flaky(request):
        if "21" in request.history[1].content:
            raise ModelError("down")
        return healthy.policy(request)

    share = mulligan.bench_score(tmp_path, model=Scripted(flaky, "oracle"), samples=1).model.repair["all"][1]
    assert (share.planned, share.scored, share.rate) == (18, 15, 1)
    with next((tmp_path / "bench" / "samples").iterdir()).open("a") as kept:
        kept.write('\n{"prompt": "torn')
    for _ in range(2):
        assert mulligan.bench_score(tmp_path, model=healthy, samples=1).model.repair["all"][1].scored == 18
    assert len(healthy.requests) == 3


def test_a_cut_answer_fails(tmp_path, bank):
    right = oracle(bank.splits["test"].file).policy
    cut = Scripted(lambda request: Completion(right(request), "length", Usage()))
    assert mulligan.bench_score(tmp_path, env=Bank, model=cut, samples=1).model.repair["all"][1].rate == 0


def test_tasks_that_a_checkpoint_trained_on_are_not_scored(tmp_path, bank):
    tasks = [row["task"] for row in rows_of(bank.splits["test"].file)]
    (tmp_path / FILE_NAME).write_text(Lineage(format=1, id="a", base="b", tasks=tasks, training={}).to_json())
    with pytest.raises(MulliganError, match="held out from training"):
        mulligan.bench_score(tmp_path, model=str(tmp_path))


def test_a_served_model_from_the_command_line(tmp_path, bank, capsys):
    with serve(lambda body: calls("deposit", amount=21)) as server:
        command = ["bench", "score", str(tmp_path), "--model", "m", "--base-url", server.url, "--samples", "1"]
        main(command)
        assert "lineage is unknown" in capsys.readouterr().out
        main([*command, "--json"])
    assert 0 < json.loads(capsys.readouterr().out)["model"]["repair"]["argument"]["1"]["rate"] < 0.2
    assert len(server.requests) == 18
    assert server.requests[0]["tools"]


def public_row(number, dialect, *wanted):
    def text(made):
        if dialect == "llama":
            return json.dumps([{"name": made.name, "parameters": made.arguments}])
        return f"<tool_call>\n{json.dumps({'name': made.name, 'arguments': made.arguments})}\n</tool_call>"

    wrong = text(call("f", id=None))
    turns = [
        ("system", "<tools></tools>"),
        ("user", f"Task {number}"),
        ("assistant", wrong),
        ("user", "Tool response:"),
    ]
    gold = f"<reflect>\nI sent {wrong}</reflect>\n\n" + ("\n".join(map(text, wanted)) or "<final>No.</final>")
    return {"messages": [{"role": role, "content": content} for role, content in turns], "ground_truth": gold}


@pytest.mark.parametrize("dialect", ["qwen", "llama"])
def test_public_rows(tmp_path, dialect):
    wanted = [[call("f", id=[1, {"a": "]"}])], [call("f", id=7), call("g", on=True)], [call("f", id=None)], []]
    rows = [public_row(number, dialect, *each) for number, each in enumerate(wanted)]
    rows.append(rows[0] | {"messages": rows[0]["messages"][:2], "ground_truth": "<tool_call>{"})
    file = tmp_path / "rows.jsonl"
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode())
    assert [list(item.gold.calls) for item in read_items(file)[:4]] == wanted

    def score(name, change):
        gold = {row["messages"][1]["content"]: row["ground_truth"] for row in rows[:4]}
        with serve(lambda body: says(change(gold[body["messages"][1]["content"]]))) as server:
            return mulligan.bench_score(tmp_path / "run", items=file, model=name, base_url=server.url, samples=1)

    result = score("gold", lambda text: text.replace(": 7", ": 7.0"))
    assert (result.items, result.unreadable, result.model.repair["all"][1].scored) == (4, 1, 3)
    assert (result.model.repair["all"][1].rate, result.model.checks["redundant_calls"].rate) == (1, 0)
    assert score("ones", lambda text: text.replace("true", "1")).model.repair["all"][1].rate == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ('\n{"messages": [{"role": "user"}]}', {}, "line 2: ground_truth"),
        ("nonsense", {}, "line 1"),
        ("", {}, "no items"),
        (json.dumps(public_row(0, "qwen")), {"env": Bank}, "leave out --env"),
        ("", {"temperature": 0}, "--samples 1"),
    ],
)
def test_bad_input(tmp_path, text, keywords, message):
    (file := tmp_path / "rows.jsonl").write_text(text)
    with pytest.raises(MulliganError, match=message):
        mulligan.bench_score(tmp_path, items=file, model=Scripted(str), **keywords)
