"""From a run to a checkpoint and back, on a tiny random model with SmolLM2's real tokenizer."""

import json
import math

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import mulligan
from mulligan import MulliganError, call
from mulligan.core.episode import Review
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.core.tree import Event, messages_of
from mulligan.data.pairs import Pair
from mulligan.models.lineage import read_lineage
from mulligan.models.rendering import Renderer
from mulligan.pipeline.tokenizing import pair_tokens, path_tokens
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller, in_turn, play, stored
from tests.support.tiny import tiny_model
from tests.training.flat import flat_loss, load_plain

QUICK = {"epochs": 1, "batch_size": 4, "learning_rate": 1e-2}
ONE_STEP = {"epochs": 1, "batch_size": 8, "precision": "fp32"}
SHORT = {"max_tokens": 4, "max_turns": 1}


@pytest.fixture
def renderer(base):
    return Renderer.load(base)


def repaired_run(run):
    mulligan.collect(run, env=Bank, model=Scripted(careless_teller), tasks=3)
    mulligan.repair(run, env=Bank, model=Scripted(careless_teller), method="sr,forward")
    return run


def test_a_checkpoint_is_ordinary_and_carries_its_template(base, tmp_path):
    run, out = repaired_run(tmp_path / "run"), tmp_path / "model"
    result = mulligan.train(run, model=base, out=out, **QUICK)
    assert (result.candidates, result.examples, result.rejections) == (9, 6, {"failed": 3})
    assert AutoModelForCausalLM.from_pretrained(out).config.model_type == "llama"
    tools = [tool.to_openai() for tool in stored(run)[0][0].path[0].tools]
    chat = [{"role": "user", "content": "Hi"}]
    assert "deposit(amount" in AutoTokenizer.from_pretrained(out).apply_chat_template(chat, tools=tools, tokenize=False)

    written = (out / "model.safetensors").stat().st_mtime_ns
    assert mulligan.train(run, model=base, out=out, **QUICK) == result
    with pytest.raises(MulliganError, match="already holds something else"):
        mulligan.train(run, model=base, out=out, seed=1, **QUICK)
    assert (out / "model.safetensors").stat().st_mtime_ns == written


def test_examples_past_the_window_are_counted_and_never_cut(tmp_path):
    with pytest.raises(MulliganError, match="'too_long': 6"):
        mulligan.train(repaired_run(tmp_path / "run"), model=tiny_model(tmp_path / "short", window=32))


def test_lineage_follows_the_checkpoint_into_another_run(base, tmp_path):
    class Swapped(Bank):
        @classmethod
        def tasks(cls, split):
            return Bank.tasks("test" if split == "train" else "train")

    parent = mulligan.train(repaired_run(tmp_path / "first"), model=base, lora_rank=2, **QUICK).out
    mulligan.collect(tmp_path / "second", env=Swapped, model=Scripted(careful_teller), tasks=1)
    child = mulligan.train(tmp_path / "second", model=parent, **QUICK).out
    assert len(read_lineage(child).tasks) == 4

    result = mulligan.evaluate(tmp_path / "third", env=Swapped, model=child, baseline=base, **SHORT)
    assert (result.tasks, result.trained_on) == (3, 3)
    assert (result.model.lineage, result.baseline.lineage) == ("checked", "none recorded")


def test_the_starter_project_runs_in_rounds_and_resumes(base, tmp_path):
    mulligan.init(tmp_path)
    config = tmp_path / "mulligan.toml"
    text = config.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(base))
    for old, new in {
        "rounds = 1": "rounds = 2",
        "tokens = 64": "tokens = 2",
        "# lora_rank = 16": "rehearse = 2",
    }.items():
        text = text.replace(old, new)
    config.write_text(text.replace("tasks = 64", "tasks = 4").replace("= 100", "= 2").replace("= 40", "= 2"))

    result = mulligan.run(config)
    checkpoints = [result.warm_start.out, *(round.trained.out for round in result.rounds)]
    assert [read_lineage(folder).base for folder in checkpoints] == list(map(str, [base, *checkpoints[:2]]))
    assert result.evaluation.baseline.model == str(checkpoints[0])
    assert len({episode.task.id for episode, _ in stored(result.run, method="collect")}) == 4

    episodes = mulligan.stats(result.run).episodes
    assert mulligan.run(config) == result
    assert mulligan.stats(result.run).episodes == episodes


def rows_of(renderer, episodes):
    return [
        row
        for episode, review in episodes
        for row in renderer.rows(messages_of(episode.path), episode.path[0].tools, review.trained)
    ]


def scored_text(renderer, rows):
    return renderer.decode([id for row in rows for id, weight in zip(row.ids, row.weights, strict=True) if weight])


def test_dpo_trains_on_fair_pairs_and_records_their_tasks(base, tmp_path):
    run = repaired_run(tmp_path / "run")
    with pytest.raises(MulliganError, match=r"'guided': 6.*collect --samples.*retry-sr.*--guided"):
        mulligan.train(run, model=base, objective="dpo")
    with pytest.raises(MulliganError, match="leave out --chat-data"):
        mulligan.train(run, model=base, objective="dpo", chat_data=tmp_path / "chats.json")

    mulligan.repair(run, env=Bank, model=Scripted(careful_teller), method="retry-sr", failures=2)
    result = mulligan.train(run, model=base, objective="dpo", **QUICK | {"epochs": 2})
    assert (result.examples, result.rejections) == (2, {"failed": 3, "guided": 4, "duplicate": 2})
    first, second = result.training["losses"]
    assert second < first == pytest.approx(math.log(2))
    retried = {episode.task.fingerprint for episode, _ in stored(run, method="retry-sr")}
    assert set(read_lineage(result.out).tasks) == retried

    guided = mulligan.train(run, model=base, objective="dpo", guided=True, balance=True, **ONE_STEP)
    assert guided.examples == 6
    assert guided.training["losses"] == pytest.approx([math.log(2)])


def test_beta_and_eta_name_a_job_only_where_they_are_used(base, tmp_path):
    options = {"model": base, "guided": True, "method": "sr", **QUICK}
    run = repaired_run(tmp_path / "run")
    sft, dpo = (
        {mulligan.train(run, objective=objective, **options, **more).out for more in ({}, {"eta": 0.5}, {"beta": 0.5})}
        for objective in ("sft", "dpo")
    )
    assert (len(sft), len(dpo), len(sft | dpo)) == (1, 2, 3)


def test_a_pair_scores_mistakes_as_they_were_written_and_never_a_result(renderer):
    broken = Message(role="assistant", content='<tool_call>{"name": "depo', malformed="cut")
    cut = Completion(Message(role="assistant", content="Well, we"), "length", Usage(calls=1))
    chosen = play(Bank, in_turn(call("balance"), call("deposit", amount=11), "Done."))
    rejected = play(Bank, in_turn(call("balance"), broken, call("deposit", amount=0), cut))
    good, bad = (scored_text(renderer, side) for side in pair_tokens(renderer, Pair(chosen, rejected, 4, False)))
    assert [turn[-12:] for turn in good.split("<|im_end|>")] == ["</tool_call>", "Done.", ""]
    raw, refused, unfinished = bad.split("<|im_end|>")
    assert (raw, unfinished) == (broken.content, "Well, we")
    assert '"amount": 0' in refused
    assert not any(word in good + bad for word in ("balance", "ok", "Error", "zero_amount"))


@pytest.mark.parametrize(
    ("turn", "reason"),
    [
        (Completion(Message(role="assistant", reasoning="Hmm"), "length", Usage(calls=1)), "cut_by_the_length_limit"),
        (Message(role="assistant", content="No.", reasoning="This template shows none of it."), "same_tokens"),
    ],
)
def test_a_pair_that_the_template_cannot_show_is_refused_by_name(renderer, turn, reason):
    assert pair_tokens(renderer, Pair(play(Bank, in_turn("No.")), play(Bank, in_turn(turn)), 2, False)) == reason


def test_what_the_agent_never_saw_is_not_trained_as_context(renderer):
    path = play(Bank, in_turn(call("balance"), "No.")).path
    aside = Event(kind="aside", author="user", message=Message(role="user", content="Unseen."))
    assert path_tokens(renderer, (*path[:4], aside, *path[4:]), [5]) == path_tokens(renderer, path, [4])


def test_balance_restores_the_mix_among_the_examples_that_are_trained(base, renderer, tmp_path):
    def teller(request):
        turn, amount = careful_teller(request), request.history[1].content
        return (
            {"Deposit 12.": "Done, " + "la " * 600, "Deposit 14.": "No."}.get(amount, turn) if turn == "Done." else turn
        )

    mulligan.collect(tmp_path, env=Bank, model=Scripted(teller))
    result = mulligan.train(tmp_path, model=base, balance=True, **ONE_STEP)
    assert (result.examples, result.rejections) == (4, {"failed": 1, "too_long": 1})

    episodes = {episode.task.id: (episode, review) for episode, review in stored(tmp_path)}
    as_if_collected = rows_of(renderer, [episodes[id] for id in ("11", "13", "15", "16", "16", "16")])
    assert result.training["losses"][0] == pytest.approx(flat_loss(load_plain(base), as_if_collected).item(), rel=1e-5)


def test_recorded_successes_are_trained_only_on_request(base, tmp_path):
    mulligan.collect(tmp_path, env=Bank, model=Scripted(careful_teller), tasks=1)
    [(episode, review)] = stored(tmp_path)
    with Store.open(tmp_path, "write") as store:
        store.add(episode.model_copy(update={"recorded": True}), Review(trained=review.trained, scope="recorded"))
    with pytest.raises(MulliganError, match="'not_replayed': 1"):
        mulligan.train(tmp_path, model=base)
    assert mulligan.train(tmp_path, model=base, recorded=True, **QUICK).examples == 1


def write_chats(file, answers):
    """In both formats."""
    sharegpt = [{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": a}]} for a in answers]
    openai = [{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": a}]} for a in answers]
    file.write_text("".join(json.dumps(record) + "\n" for record in [*sharegpt[::2], *openai[1::2]]))
    return file


def test_the_chat_mix_weighs_two_mean_token_losses(base, renderer, tmp_path):
    run, answers = repaired_run(tmp_path / "run"), ["Hello there, how are you today?", "Good morning."]
    file = write_chats(tmp_path / "chats.jsonl", [*answers, "la " * 600])
    with file.open("a") as stream:
        stream.write('{"messages": [{"role": "user", "content": "Anyone?"}]}\n{"text": "No chat."}\n')
    result = mulligan.train(run, model=base, chat_data=file, eta=0.7, **ONE_STEP)
    assert result.chats.examples == 2
    assert result.chats.rejections == {"too_long": 1, "nothing_to_train": 1, "no_conversation": 1}

    chats = [[Message(role="user", content="Hi"), Message(role="assistant", content=answer)] for answer in answers]
    own = flat_loss(load_plain(base), rows_of(renderer, stored(run, outcome="passed")))
    general = flat_loss(load_plain(base), [row for chat in chats for row in renderer.rows(chat, (), [1])])
    assert result.training["losses"][0] == pytest.approx((0.7 * own + 0.3 * general).item(), rel=1e-5)


def test_the_chat_sample_is_seeded_as_large_as_needed_and_part_of_the_job(base, tmp_path):
    run, options = repaired_run(tmp_path / "run"), {"model": base, **QUICK}
    answers = [f"It is {number}." for number in range(40)]
    first = mulligan.train(run, chat_data=write_chats(tmp_path / "chats.jsonl", answers), **options)
    assert (first.training["steps"], first.chats.examples) == (2, 2)
    assert (
        mulligan.train(run, chat_data=(tmp_path / "chats.jsonl").rename(tmp_path / "moved.jsonl"), **options) == first
    )
    assert mulligan.train(run, chat_data=write_chats(tmp_path / "moved.jsonl", ["Other."]), **options).out != first.out
    with pytest.raises(MulliganError, match=r"no chat to train on.*'too_long': 1"):
        mulligan.train(run, chat_data=write_chats(tmp_path / "long.jsonl", ["la " * 600]), **options)
    with pytest.raises(MulliganError, match=r"absent\.jsonl"):
        mulligan.train(run, chat_data=tmp_path / "absent.jsonl", **options)
