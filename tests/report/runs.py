"""Runs to report on, and a way to read a report without a browser."""

import json
import re

import mulligan
from mulligan.core.episode import Episode, Review, Verdict
from mulligan.core.messages import Message
from mulligan.core.skills import Diagnosis
from mulligan.core.tasks import Task
from mulligan.core.tree import Event
from mulligan.store import Store
from mulligan.store.findings import Basis
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller

SKILL = "Deposit exactly what was asked for."


def repaired_run(run):
    """Six failures, each repaired in two ways, and an evaluation in which a careful model beats a careless one."""
    careless, skills = Scripted(careless_teller, "careless"), run.parent / "skills.toml"
    skills.write_text(f'[[skill]]\ntext = "{SKILL}"')
    mulligan.collect(run, env=Bank, model=careless)
    mulligan.diagnose(run, env=Bank)
    mulligan.repair(run, env=Bank, model=careless, method="sr,forward", skills=skills)
    mulligan.evaluate(run, env=Bank, model=Scripted(careful_teller, "careful"), baseline=careless, suites="clean")
    return run


def episode(id, *texts, outcome="failed", family="default", error="", **fields):
    """The texts are the user's and the agent's in turn."""
    turns = [("reply", "user", "user"), ("action", "policy", "assistant")]
    path = [Event(kind="prompt", author="environment", message=Message(role="system", content="Help."))]
    for index, text in enumerate(texts):
        kind, author, role = turns[index % 2]
        path.append(Event(kind=kind, author=author, message=Message(role=role, content=text)))
    verdict = Verdict(outcome=outcome, stop_reason="answered", error=error)
    defaults = {"job": "", "method": "collect", "environment": "desk", "split": "train", "branch": 2}
    task = Task(id=id, prompt=id, family=family, data={"hidden": "the-hidden-state"})
    return Episode(id=id, task=task, path=tuple(path), verdict=verdict, **defaults | fields)


def written_run(run, episodes, patterns=()):
    """The first episodes get a diagnosis each, with these patterns as their evidence too."""
    with Store.open(run, "create") as store:
        job = store.jobs.start("collect", {}, {"base_url": "http://me:urlpassword1@models.example/v1"})
        reviews = {True: Review(trained=(2,)), False: Review(rejection="failed")}
        store.add_all((each.model_copy(update={"job": job}), reviews[each.passed]) for each in episodes)
        for each, pattern in zip(episodes, patterns, strict=False):
            found = Diagnosis(message_index=2, cause="wrong_plan", evidence=pattern, pattern=pattern)
            store.findings.add_diagnosis(each.id, found, Basis())
    return run


def content(report):
    return json.loads(re.search(r'id="content">(.*?)</script>', report.out.read_text("utf-8"))[1])
