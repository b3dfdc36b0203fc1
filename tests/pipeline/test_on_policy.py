"""On-policy training from end to end, on a tiny random model that can learn which letters to use."""

import json
from collections import Counter, defaultdict
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mulligan
from mulligan import Environment, MulliganError, Observation, Opening, Skill, Task, call
from mulligan.cli.app import main
from mulligan.core.faults import Fault
from mulligan.core.skills import Diagnosis
from mulligan.methods.on_policy.advice import advice_for
from mulligan.methods.on_policy.groups import _history_of
from mulligan.models.lineage import read_lineage
from mulligan.models.rendering import Renderer
from mulligan.training import PolicyBatch, resume
from tests.importers.logs import CHAT, calls, result, save
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller, in_turn, play, runner_of, stored

QUICK = {"objective": "grpo", "steps": 2, "batch_size": 2, "group_size": 4, "max_tokens": 12, "precision": "fp32"}


class Letters(Environment):
    """Two turns, which score by how many of them hold an e."""

    @classmethod
    def tasks(cls, split):
        return [Task(id=n, prompt=f"Say {split} {n}.") for n in range(20)]

    async def start(self):
        self.said = []
        return Opening("Be brief.", self.task.prompt)

    async def hear(self, text):
        self.said.append(text)
        return Observation("Go on.", ends_episode=len(self.said) == 2)

    async def score(self, answer, transcript):
        return fmean("e" in turn.content for turn in transcript.messages if turn.role == "assistant")


@pytest.fixture(scope="module")
def base(base):
    """A third of its tokens end a turn, so that it takes several."""
    (base / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(2, 49152, 3))}))
    return base


@pytest.fixture
def train(base, tmp_path):
    def run(folder="run", **options):
        return mulligan.train(tmp_path / folder, **{"model": base, "env": Letters, **QUICK, **options})

    return run


@pytest.fixture
def batches(monkeypatch):
    """The groups of each step, as the trainer gets them."""
    seen, original = [], PolicyBatch.__init__

    def spy(self, learner, groups, *others):
        seen.append(groups)
        original(self, learner, groups, *others)

    monkeypatch.setattr(PolicyBatch, "__init__", spy)
    return seen


def curve(result, name):
    return [step[name] for step in result.training["metrics"]]


def test_the_reward_rises_and_every_step_samples_from_the_weights_of_that_step(train):
    result = train(steps=12, group_size=8, temperature=0.7, learning_rate=0.3, schedule="constant", kl=0.001)
    assert fmean(curve(result, "reward")[-3:]) > fmean(curve(result, "reward")[:3]) + 0.25
    assert curve(result, "kl")[0] == 0 < curve(result, "kl")[-1]
    # With a stale cache or another temperature, the engine's log-probabilities would not be the trainer's.
    assert max(curve(result, "engine_gap")) < 1e-4
    assert curve(result, "ratio") == pytest.approx([1] * 12)
    assert not any(curve(result, "clip_share"))


def test_clipping_acts_from_the_second_update(train):
    assert any(curve(train(updates=3, learning_rate=0.05), "clip_share"))


def test_a_turn_is_trained_on_its_sampled_ids_even_if_its_text_encodes_otherwise(train, base, batches):
    result = train()
    tokenizer = Renderer.load(base).tokenizer
    rows = [row for groups in batches for group in groups for rollout in group for row in rollout.rows]
    assert len(rows) > result.examples  # a second turn's context holds the first as the template wrote it
    turns = [[token for token, weight in zip(row.ids, row.weights, strict=True) if weight] for row in rows]
    assert any(tokenizer.encode(tokenizer.decode(turn)) != turn for turn in turns)
    assert max(curve(result, "engine_gap")) < 1e-4


def test_rollouts_are_stored_and_counted_but_never_become_examples(train, tmp_path):
    result = train()
    assert (result.candidates, result.examples) == (16, 16)
    assert Counter(review.rejection for _, review in stored(tmp_path / "run")) == {"on_policy_rollout": 16}
    assert not mulligan.audit(tmp_path / "run").violations
    assert set(read_lineage(result.out).tasks) == {episode.task.fingerprint for episode, _ in stored(tmp_path / "run")}
    assert train() == result


def test_dev_tasks_are_never_sampled(train, tmp_path):
    result = train(steps=10, group_size=2, dev_share=0.5)
    evaluation = mulligan.evaluate(
        tmp_path / "run", env=Letters, model=result.out, split="dev", dev_share=0.5, max_tokens=1
    )
    assert evaluation.trained_on == 0 < evaluation.tasks


def test_an_unscored_rollout_gets_no_advantage_and_is_no_reward_of_zero(train, batches):
    class Flaky(Letters):
        async def score(self, answer, transcript):
            if "e" in transcript.messages[2].content:
                raise RuntimeError("the verifier is down")
            return 1.0

    result = train(env=Flaky, group_size=8)
    assert 0 < result.rejections["unscored"] == 32 - result.examples
    assert sum(len(group) for groups in batches for group in groups) == result.examples
    assert curve(result, "reward") == [1, 1]
    assert result.training["losses"][0] == 0


def test_a_step_with_nothing_scored_stops_the_run(train):
    class Broken(Letters):
        async def score(self, answer, transcript):
            raise RuntimeError("the verifier is down")

    with pytest.raises(MulliganError, match="the verifier is down"):
        train(env=Broken)


def test_groups_with_equal_rewards_are_replaced_up_to_the_limit(train, tmp_path):
    class Hopeless(Letters):
        async def score(self, answer, transcript):
            return 0.0

    result = train(env=Hopeless, resample=3, steps=1)
    assert (result.examples, result.rejections) == (8, {"equal_rewards": 24})
    assert len({episode.task.id for episode, _ in stored(tmp_path / "run")}) > 4


def test_a_group_shares_its_fault_and_a_quarter_of_the_groups_have_one(train, tmp_path):
    train(env=Bank, preset="agent-reflex", distill=0, batch_size=8, group_size=3, max_tokens=1, steps=1)
    schedules = defaultdict(list)
    for episode, _ in stored(tmp_path / "run"):
        schedules[episode.task.id, episode.faults].append(episode.seed)
    assert all(len(set(seeds)) == len(seeds) and len(seeds) % 3 == 0 for seeds in schedules.values())
    assert sum(len(seeds) for (_, faults), seeds in schedules.items() if faults) == 6


def test_groups_start_after_a_stored_failures_wrong_turn(train, tmp_path, batches):
    mulligan.collect(tmp_path / "run", env=Bank, model=Scripted(careless_teller), tasks=2)
    train(env=Bank, from_failures=1, steps=1, max_tokens=1)
    failures = {episode.id: episode for episode, _ in stored(tmp_path / "run", method="collect")}
    rollouts = [episode for episode, _ in stored(tmp_path / "run", method="grpo")]
    assert Counter(episode.parent for episode in rollouts) == dict.fromkeys(failures, 4)
    assert all(e.branch == 4 and e.path[:4] == failures[e.parent].path[:4] for e in rollouts)
    assert all(sum(rollout.rows[0].weights) == 1 for group in batches[0] for rollout in group)  # not the mistake


def test_groups_start_from_a_failure_that_was_imported_without_its_environment(train, tmp_path):
    log = {"messages": [*CHAT[:2], calls(("a", "deposit", {"amount": 12})), result("a", "ok"), CHAT[-1]], "task_id": 11}
    mulligan.import_episodes(tmp_path / "run", save(tmp_path, log))
    train(env=Bank, from_failures=1, steps=1, max_tokens=1)
    assert {episode.branch for episode, _ in stored(tmp_path / "run", method="grpo")} == {4}


def test_a_group_shares_the_users_reply_to_a_wrong_answer():
    task = Task(id=1, prompt="Deposit 11.", data={"amount": 11}, user="You are impatient.")
    user = Scripted(lambda request: "Hurry." if len(request.history) < 5 else "[END]")
    failure = play(Bank, in_turn("No.", "Never."), task=task, user=user)
    for wrong_turn in (2, 4):  # after the second, the user has left
        start = _history_of(failure, Diagnosis(message_index=wrong_turn, cause="wrong_plan", evidence=""))
        assert start[-1].message.content == "Hurry."


def test_faults_that_cannot_be_injected_are_said(train, caplog):
    train(faults=1, steps=1, max_tokens=1)
    assert caplog.text.count("no fault to meet") == 1


def test_the_mistake_that_a_skill_mends_is_not_distilled(train, batches):
    class Stumbling(Letters):
        @classmethod
        def skills(cls):
            return [Skill(text="Stand up.", when="fell")]

        async def hear(self, text):
            return (
                await super().hear(text)
                if self.said
                else self.said.append(text) or Observation.failure("refused", "fell")
            )

        async def score(self, answer, transcript):
            return 1.0

    train(env=Stumbling, distill=1, steps=1)
    distilled = [rollout for group in batches[0] for rollout in group if rollout.with_skill]
    assert distilled
    assert all(sum(sum(row.weights) for row in r.with_skill) < len(r.logprobs) for r in distilled)


def test_a_distilled_rollout_is_scored_again_with_the_skill_in_its_context(train, base, batches, tmp_path):
    (skills := tmp_path / "skills.toml").write_text('[[skill]]\ntext = "Use the fifth letter."\n')
    result = train(distill=1, distill_on="all", skills=skills, steps=1)
    decode = Renderer.load(base).decode
    for rollout in (rollout for group in batches[0] for rollout in group):
        assert all("fifth letter" in decode(row.ids) for row in rollout.with_skill)
        assert not any("fifth letter" in decode(row.ids) for row in rollout.rows)
        assert sum(sum(row.weights) for row in rollout.with_skill) == len(rollout.logprobs)
    assert curve(result, "distill")[0] != 0
    assert "fifth" not in str(stored(tmp_path / "run"))


def test_only_a_pass_with_a_matching_skill_is_distilled():
    skills = [Skill(text="Try again.", when="rate_limited")]
    limited, timed_out = ((Fault(kind=kind, tool="deposit"),) for kind in ("transient", "lost_timeout"))
    recovered = play(Bank, Scripted(careful_teller), faults=limited)
    gave_up = play(Bank, in_turn(call("deposit", amount=11), "Sorry."), faults=limited)
    others = [gave_up, play(Bank, Scripted(careful_teller)), play(Bank, Scripted(careful_teller), faults=timed_out)]

    advice = advice_for(recovered, skills, None, always=False)
    assert (advice.text, recovered.path[advice.position - 1].message.content) == ("Try again.", "Error: rate_limited")
    assert [advice_for(episode, skills, None, always=False) for episode in others] == [None] * 3
    assert all(advice_for(episode, skills, None, always=True) for episode in others)


def test_the_reflection_reward_needs_perturbations_and_no_environment(train, tmp_path, batches):
    mulligan.collect(tmp_path / "run", env=Bank, model=Scripted(careful_teller))
    with pytest.raises(MulliganError, match="has no perturbations"):
        train(env=None, preset="dapo-gspo")
    mulligan.repair(tmp_path / "run", env=Bank, method="perturb")
    result = train(env=None, preset="dapo-gspo", max_tokens=8)
    assert result.examples == 16
    assert all(0 <= reward <= 0.15 for reward in curve(result, "reward"))  # noise earns only the fallback
    assert all(len(rollout.rows) == 1 for groups in batches for group in groups for rollout in group)

    tuned = train(env=Bank, preset="dapo-gspo", max_tokens=1, steps=1, batch_size=24, resample=0, dev_share=0.3)
    assert set(read_lineage(tuned.out).tasks) == {t.fingerprint for t in runner_of(Bank).factory.tasks("train", 0.3)}


@pytest.mark.parametrize("settings", [{"updates": 2}, {"lora_rank": 2}])
def test_a_resumed_run_equals_an_uninterrupted_one(train, base, tmp_path, monkeypatch, settings):
    class Killed(BaseException):
        pass

    settings = {"steps": 4, "learning_rate": 0.02, "concurrency": 1} | settings
    whole = train("whole", **settings)
    original = PolicyBatch.__init__

    def dies_in_the_fourth_step(self, *arguments):
        if len(stored(tmp_path / "run")) > 3 * 8:
            monkeypatch.setattr(resume.ResumeFile, "save", lambda *_: None)  # as after kill -9
            raise Killed
        original(self, *arguments)

    monkeypatch.setattr(PolicyBatch, "__init__", dies_in_the_fourth_step)
    monkeypatch.setattr(resume.ResumeFile, "is_due", lambda _: len(stored(tmp_path / "run")) == 2 * 8)
    with pytest.raises(Killed):
        train(**settings)
    monkeypatch.setattr(PolicyBatch, "__init__", original)
    resumed = train(**settings, model=f"{base}/")  # the same folder, as a shell completes it

    assert resumed.training | {"seconds": 0} == whole.training | {"seconds": 0}
    assert (resumed.out / "model.safetensors").read_bytes() == (whole.out / "model.safetensors").read_bytes()
    assert (resumed.log / "steps.jsonl").read_text() == (whole.log / "steps.jsonl").read_text()
    assert stored(tmp_path / "run") == stored(tmp_path / "whole")


def test_each_step_is_logged_to_the_run_and_to_tensorboard(train):
    result = train(report_to=["tensorboard"])
    lines = [json.loads(line) for line in (result.log / "steps.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(result.log / "mulligan")).Reload()
    for name in ("loss", "reward", "kl", "clip_share", "entropy"):
        assert [event.value for event in events.Scalars(name)] == pytest.approx([line[name] for line in lines])
    assert [line["step"] for line in lines] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 2}, "grpo has no use for epochs"),
        ({"objective": "sft"}, "sft has no use for group_size"),
        ({"top_p": 0.9}, "leave top_p at 1"),
        ({"temperature": 0}, "temperature"),
        ({"faults": 0.6, "mistakes": 0.6}, "add up to 1 at most"),
        ({"preset": "dapo-gspo", "faults": 0.5}, "scores one turn"),
        ({"preset": "agent-reflex"}, "distillation needs skills"),
        ({"from_failures": 0.5}, "has no failure"),
        ({"env": None}, "no environment was named"),
        ({"report_to": ["tensorbored"]}, "there is no tracker"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "served model cannot be trained"),
    ],
)
def test_settings_that_cannot_work_are_refused(train, options, message):
    with pytest.raises(MulliganError, match=message):
        train(**options)


def test_the_command_line_applies_a_preset(base, tmp_path, capsys):
    flags = "--objective grpo --preset agent-reflex --env warehouse --steps 1 --batch-size 4 --max-tokens 2"
    main(["train", str(tmp_path / "run"), "--model", str(base), *flags.split()])
    assert "32 rollouts" in capsys.readouterr().out
    assert sum(bool(episode.faults) for episode, _ in stored(tmp_path / "run")) == 8


def test_a_limit_stops_training_and_the_same_command_goes_on(train, tmp_path):
    with pytest.raises(MulliganError, match="--call-limit"):
        train(call_limit=20)
    assert train(call_limit=20).training["steps"] == 2


def test_a_config_trains_on_policy_after_its_rounds(base, tmp_path):
    (config := tmp_path / "mulligan.toml").write_text(
        f'run = "run"\nenv = "tests.support.bank:Bank"\nmodel = "{base}"\nmax_tokens = 2\n'
        "[collect]\ntasks = 1\n[repair]\nattempts = 1\n[eval]\ntasks = 1\n"
        "[on_policy]\nsteps = 1\nbatch_size = 2\ngroup_size = 2\nfrom_failures = 0.5\n"
    )
    result = mulligan.run(config)
    assert (result.on_policy.examples, result.evaluation.model.model) == (4, str(result.on_policy.out))
    assert sum(bool(episode.parent) for episode, _ in stored(result.run, method="grpo")) == 2
