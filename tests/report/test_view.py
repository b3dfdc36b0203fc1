import json
from pathlib import Path

import pytest

import mulligan
from mulligan import MulliganError
from mulligan.cli import main
from mulligan.core.episode import Review
from mulligan.data.balance import retention_by_family
from mulligan.data.examples import select
from mulligan.report.privacy import model_name
from mulligan.store import Store
from tests.report.runs import content, episode, repaired_run, written_run

KEY = "sk-" + "a1" * 20


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def test_the_counts_agree_with_stats_and_the_figures_with_eval(run):
    summary, stats = content(mulligan.view(repaired_run(run)))["summary"], mulligan.stats(run)
    counts, firsts = summary["counts"], summary["counts"]["first_attempts"]
    assert counts["episodes"]["episodes"] == stats.episodes
    assert (firsts["outcomes"]["failed"], firsts["tried"], firsts["mended"], firsts["repaired"]) == (6, 6, 6, 6)
    assert (firsts["examples"], dict(firsts["rejections"])) == (stats.funnel.examples, stats.funnel.rejections)
    assert {f["name"]: f["examples"] for f in counts["families"]} == {
        name: funnel.examples for name, funnel in stats.funnel_by_family.items()
    }
    assert sum(pattern["failures"] for pattern in counts["patterns"]) == 6
    [[clean]] = [evaluation["suites"] for evaluation in summary["evaluations"]]
    assert [(figure["count"], figure["scored"]) for figure in clean["figures"]] == [(0, 6), (6, 6)]
    assert clean["change"]["difference"] == 1


def test_a_vetoed_repair_gets_no_loss_in_the_report_or_the_terminal(run, tmp_path):
    failure = mulligan.show(repaired_run(run)).episode.id
    (tmp_path / "labels.jsonl").write_text(json.dumps({"id": failure, "veto": True}))
    mulligan.label(run, tmp_path / "labels.jsonl")
    page = content(mulligan.view(run))
    repairs = [card for card in page["episodes"] if card.get("parent") == failure]
    assert [(card["fate"], card.get("trained")) for card in repairs] == [("vetoed", None)] * 2
    assert page["summary"]["counts"]["first_attempts"]["repaired"] == 5
    assert [(b.review.rejection, b.review.trained) for b in mulligan.show(run).branches] == [("vetoed", ())] * 2


def test_show_finds_the_revision_of_a_searchs_rollout(run):
    rollout = episode("bbbb", "Go.", "No.", method="agent-r-search", parent="aaaa")
    revision = episode("cccc", "Go.", "Yes.", outcome="passed", method="agent-r", parent="bbbb")
    failure = episode("aaaa", "Go.", "Eh?")
    written_run(run, [each.model_copy(update={"task": failure.task}) for each in (failure, rollout, revision)])
    assert [branch.episode.id for branch in mulligan.show(run, "aaaa").branches] == ["bbbb", "cccc"]


def many(run):
    failures = [episode(f"a{n:04}", f"Task {n}.", "No.", family=f"f{n % 3}") for n in range(300)]
    rare = episode("ffff", "Task 250.", "Yes.", outcome="passed", method="kr", parent="a0250")
    return written_run(run, [*failures, rare], ["common"] * 297 + ["rare one", "rare two", "rare three"])


@pytest.mark.parametrize("bound", [{"limit": 20}, {"limit": 1}, {"megabytes": 0.01}])
def test_a_sample_has_every_pattern_and_method_and_the_counts_are_whole(run, bound):
    report = mulligan.view(many(run), **bound)
    page = content(report)
    assert (report.sampled, page["sampled"], report.episodes) == (True, True, 301)
    assert report.shown == len(page["episodes"]) <= 20
    assert {card.get("pattern") for card in page["episodes"]} >= {0, 1, 2, 3}
    assert {card["id"] for card in page["episodes"]} >= {"ffff", "a0250"}
    assert [pattern["failures"] for pattern in page["summary"]["counts"]["patterns"]] == [297, 1, 1, 1]


def test_filters_choose_episodes_with_their_parents_and_branches(run):
    def held(**filters):
        return [card["id"] for card in content(mulligan.view(run, **filters))["episodes"]]

    assert not mulligan.view(many(run)).sampled
    assert held(method="kr") == held(episode="a0250") == held(outcome="passed") == ["a0250", "ffff"]
    assert held(pattern="RARE t", family="f1") == held(task="a0298") == ["a0298"]
    assert held(limit=0) == []
    with pytest.raises(MulliganError, match="no episode matches --method srr"):
        held(method="srr")


def test_no_key_password_path_or_hidden_state_leaves(run):
    said = f"Use {KEY} at postgres://app:dbpassword9@db/shop, and read {run}/notes and {Path.home()}/notes."
    across_the_cut = "x " * 4990 + KEY + " y" * 500_000
    failure = episode("aaaa", said, across_the_cut, model="/srv/private place/tuned", error="no /srv/private/a.db")
    report = mulligan.view(written_run(run, [failure], [f"sends {KEY}"]))
    text = report.out.read_text("utf-8")
    for secret in (KEY[:9], "dbpassword9", "urlpassword1", str(run), f"{Path.home()}/", "private", "the-hidden-state"):
        assert secret not in text
    assert "Use [hidden] at postgres://app:[hidden]@db/shop, and read RUN/notes and ~/notes." in text
    assert "990,023 characters are left out" in text
    assert (report.personal, report.size < 200_000) == ({}, True)


@pytest.mark.parametrize(
    ("model", "name"),
    [("org/model", "org/model"), ("runs/a/checkpoints/abc", "abc"), ("C:\\me\\tuned", "tuned"), ("../up/v2", "v2")],
)
def test_a_local_model_goes_by_its_folders_name(model, name):
    assert model_name(model) == name


@pytest.mark.parametrize("limit", [0, 10])
def test_redaction_covers_patterns_evidence_and_families(run, limit):
    def customers(text):
        return ["Lovelace"] if text.startswith("I am") else []

    failure = episode("aaaa", "I am Lovelace, ada@mail.org.", "No.", family="Lovelace", guidance="Ask ada@mail.org.")
    written_run(run, [failure], ["greets Lovelace at ada@mail.org"])
    assert mulligan.view(run, limit=limit).personal == {"email": 1}
    report = mulligan.view(run, redact=customers, limit=limit)
    text = report.out.read_text("utf-8")
    assert ("Lovelace" in text, "ada@mail.org" in text, report.personal) == (False, False, {})
    assert content(report)["summary"]["counts"]["patterns"][0]["pattern"].startswith("greets redacted_")


def test_the_command_says_what_it_wrote_and_spares_a_users_file(run, tmp_path, capsys):
    written_run(run, [episode("aaaa", "Write to ada@mail.org.", "No.")])
    for _ in range(2):
        main(["view", str(run)])
    said = capsys.readouterr()
    assert "report.html (0.1 MB), with 1 of 1 episodes" in said.out
    assert "holds personal data (emails 1" in said.err
    (mine := tmp_path / "mine.html").write_text("mine")
    for out, advice in ((mine, "--overwrite"), (run / "run.sqlite", "end --out in")):
        with pytest.raises(MulliganError, match=advice):
            mulligan.view(run, out=out)
    assert mine.read_text() == "mine"
    main(["view", str(run), "--out", str(mine), "--overwrite", "--redact"])
    assert "@redacted.example" in mine.read_text("utf-8")


def test_curves_come_from_a_log_that_is_still_being_written_or_from_the_checkpoint(run):
    with Store.open(run, "create") as store:
        live, done = (store.jobs.start("train", settings, {})[:12] for settings in ({"objective": "grpo"}, {}))
    (run / "logs" / live).mkdir(parents=True)
    steps = [json.dumps({"step": n, "loss": float("nan") if n == 2 else 1, "reward": n}) for n in range(1, 901)]
    (run / "logs" / live / "steps.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(steps) + '\n{"step": 9').encode())
    (run / "checkpoints" / done).mkdir(parents=True)
    lineage = {"format": 1, "id": done, "base": "/models/base", "tasks": [], "training": {"losses": [2.0, 1.0]}}
    (run / "checkpoints" / done / "mulligan.json").write_text(json.dumps(lineage))
    first, second = content(mulligan.view(run))["summary"]["trainings"]
    reward, loss = first["curves"]
    assert (first["objective"], len(reward["points"]), reward["points"][0]) == ("grpo", 300, [3, 2])
    assert loss["not_finite"] == 1
    assert (second["base"], second["curves"][0]["points"]) == ("base", [[1, 2], [2, 1]])


def test_a_redacted_report_has_no_hash_of_raw_content_and_its_ids_still_find_episodes(run, tmp_path):
    failure = episode("log-0123abcd", "I am ada@mail.org.", "No.").model_copy(update={"id": "c0ffee" * 4})
    mended = {"id": "decade" * 4, "parent": failure.id, "task": failure.task, "skill": "skill-abc123"}
    written_run(run, [failure, episode("", "Hi.", "Yes.", outcome="passed", method="kr").model_copy(update=mended)])
    report = mulligan.view(run, redact=True, episode="c0ffee", task="log-0123abcd")
    assert not [raw for raw in ("c0ffee", "decade", "0123abcd", "abc123") if raw in report.out.read_text("utf-8")]
    first, second = content(report)["episodes"]
    assert second["parent"] == first["id"]

    mulligan.export(run, format="episodes", out=tmp_path / "all.jsonl", redact=True)
    rows = map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())
    assert {(row["id"], row["task_id"]) for row in rows} == {(card["id"], card["task"]) for card in (first, second)}
    assert mulligan.show(run, first["id"][:8]).episode.id == failure.id
    assert mulligan.view(run, episode=first["id"][:8], task=first["task"]).shown == 2
    (tmp_path / "labels.jsonl").write_text(json.dumps({"id": second["id"][:8], "veto": True}))
    mulligan.label(run, tmp_path / "labels.jsonl")
    assert mulligan.stats(run).funnel.rejections["vetoed"] == 1

    written_run(run, [episode(first["id"][:8] + "0", "Hi.", "No.")])
    with pytest.raises(MulliganError, match="does not name just one episode"):
        mulligan.show(run, first["id"][:8])


def test_on_policy_rollouts_are_no_candidates_and_no_repairs(run):
    firsts = [episode("aaaa", "Go.", "No."), episode("bbbb", "Hi.", "Yes.", outcome="passed")]
    rollouts = {
        "on_policy_rollout": episode("cccc", "Go.", "Yes.", outcome="passed", method="grpo", family="new"),
        "unscored": episode("dddd", "Go.", outcome="unscored", method="grpo", parent="aaaa"),
    }
    with Store.open(written_run(run, [*firsts, *rollouts.values()]), "write") as store:
        for rejection, rollout in rollouts.items():
            store.put_review(store.episode(rollout.id), Review(rejection=rejection))
        families = retention_by_family(store, select(store))
    assert {name: (each.retention, each.pool_share) for name, each in families.items()} == {"default": (0.5, 1)}
    stats, page = mulligan.stats(run), content(mulligan.view(run))
    counted = page["summary"]["counts"]["first_attempts"]
    assert stats.funnel.rejections == dict(counted["rejections"]) == {"failed": 1}
    assert (stats.outcomes_by_method["grpo"].episodes, counted["tried"]) == (2, 0)
    assert "by its reward" in page["reasons"]["on_policy_rollout"]
