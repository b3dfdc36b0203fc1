import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import mulligan
from mulligan import MulliganError, Redactor, Task
from mulligan.cli import main
from mulligan.core.episode import Origin
from mulligan.core.messages import Message, ToolCall
from mulligan.core.personal import find_personal
from mulligan.core.tree import Event, View
from mulligan.data.exports import FORMATS
from tests.exports import runs
from tests.importers.logs import calls, deposit, result, save, says, user
from tests.support.bank import Bank
from tests.support.scripted import stored

EMAIL, PHONE, KEY = "mia.li@corp.io", "415-867-5309", "sk-" + "a1B2" * 6
RAW = re.compile(rf"mia\.li|867.?5309|{KEY}".encode())
ALL = {"credential": 1, "email": 1, "phone": 1}


def names(text):
    return re.findall(r"Zoë Ng|张三|(?<=MRN)\d+", text)


@pytest.mark.parametrize(
    ("kind", "before", "value"),
    [
        *(("email", "Mail:\\n", value) for value in (EMAIL, "josé.o'neil+x@a.co.uk", "bo%40corp.io")),
        *(("phone", "I am on ", value) for value in (PHONE, "(415) 867-5309", "+44 20 7946 0958", "020 7946 0958")),
        ("phone", "212 or (", PHONE),
        ("phone", "My phone number is ", "4158675309"),
        *(("credential", "Use ", value) for value in (KEY, "ghp_" + "x1" * 18, "AKIA" + "B7" * 8)),
        ("credential", "My password is ", "hunter22"),
        ("credential", "Authorization: Bearer ", "abc123" * 4),
    ],
)
def test_a_value_is_found_and_its_stand_in_is_not(kind, before, value):
    text = f"{before}{value}. Bye"
    assert set(find_personal(text)) == {(kind, value)}
    redacted = Redactor()(text)
    assert (value in redacted, list(find_personal(redacted)), Redactor()(redacted)) == (False, [], redacted)


@pytest.mark.parametrize(
    "text",
    [
        "Order #W2378156, item 4983901480, order 415-867-5309, 112-1234567-1234567, card 4111 1111 1111 1111",
        "2024-05-15T15:00:00+05:30, 15.05.2024, call me on 2024-05-15, 05 12 2024",
        "hotel 12345678, Headphones: 6992792935",
        "$1,234,567.89, +12345678.90, 1 234 567 890, 192.168.100.1234, 3+1234567890",
        "logo@2x.png, react@18.2.0, git@github.com, the password is incorrect, max_tokens=100000, api_key=${KEY_1}",
    ],
)
def test_other_numbers_and_words_are_left(text):
    assert list(find_personal(text)) == []


def test_what_matched_still_matches_and_what_differed_still_differs():
    said = f"I am {EMAIL}, not Mia.Li@corp.io or bo@corp.io. Ring (415) 867-5309. Try open sesame."
    arguments = {"email": EMAIL, "phone": 4158675309, "password": "open sesame"}
    said, arguments, found = Redactor()((said, arguments, json.dumps({EMAIL: [PHONE, 4158675309]}, indent=1)))
    assert len(set(re.findall(r"\w+@redacted\.example", said))) == 3
    assert f"I am {arguments['email']}," in said and said.endswith(f"Try {arguments['password']}.")
    dashed, bare = json.loads(found)[arguments["email"]]
    spoken = re.search(r"\(\d+\) [\d-]+", said)[0]
    assert arguments["phone"] == bare == int(dashed.replace("-", "")) == int(re.sub(r"\D", "", spoken)) != 4158675309


def test_a_stand_in_does_not_depend_on_its_value():
    assert Redactor()(f"Mail {EMAIL} or ring {PHONE}.") == Redactor()("Mail x@y.org or ring 212-736-5000.")


@settings(deadline=None, max_examples=50)
@given(st.text('"\\\n\t {}[],:é', max_size=6), st.booleans())
def test_quoted_json_stays_valid_at_any_depth(noise, ascii):
    inner = json.dumps({"note": f"{noise} Zoë Ng\n{EMAIL}{noise}", "password": f"pw{noise}12"}, ensure_ascii=ascii)
    redacted = json.loads(json.loads(Redactor(names)(json.dumps([inner])))[0])
    assert re.fullmatch(rf"{re.escape(noise)} redacted_\d+\nuser\d+@redacted.example.*", redacted["note"], re.DOTALL)
    assert re.fullmatch(r"redacted_\d+", redacted["password"])


def test_a_hook_adds_values_and_must_return_them():
    assert re.fullmatch(r"请找redacted_\d+吧 redacted_\d+", Redactor(names)("请找张三吧 MRN4471"))
    with pytest.raises(MulliganError, match="must return a list of the values"):
        Redactor(str.upper)("Hello")


def test_every_text_of_an_episode_is_redacted_whatever_fields_are_added():
    class Richer(Event):
        sent: tuple[Message, ...] = ()

    own = {Origin: {"id", "job", "parent", "method", "state"}, ToolCall: {"id"}, Message: {"tool_call_id"}}

    def planted(record):
        kept = {name for base, fields in own.items() if isinstance(record, base) for name in fields}
        changes = {name: EMAIL for name, f in type(record).model_fields.items() if f.annotation is str}
        for name, value in record:
            if isinstance(value, BaseModel):
                changes[name] = planted(value)
            elif isinstance(value, dict):
                changes[name] = {EMAIL: [{"deep": EMAIL}]}
            elif isinstance(value, tuple):
                changes[name] = tuple(map(planted, value))
        return record.model_copy(update={name: value for name, value in changes.items() if name not in kept})

    extra = Richer(**dict(runs.say("Hi")), sent=(Message(role="user"),))
    episode = planted(runs.RECOVERY.model_copy(update={"path": (*runs.RECOVERY.path, extra)}))
    before, after = (one.model_dump_json(serialize_as_any=True) for one in (episode, Redactor()(episode)))
    assert before.count(EMAIL) > 50
    assert re.sub(r"user\d+@redacted.example", EMAIL, after) == before
    assert EMAIL not in after
    assert Redactor(re.compile(r"user|passed|action|c\d+").findall)(episode).path[-2].kind == "action"


def test_a_loops_own_context_is_redacted_and_its_slices_are_not():
    turn = runs.say("Hi").model_copy(update={"view": View(parts=((0, 2), Message(role="user", content="Room 2")))})
    kept, message = Redactor(re.compile(r"\b2\b").findall)(turn).view.parts
    assert kept == (0, 2) and re.fullmatch(r"Room 5550\d{6}", message.content)


@pytest.fixture
def run(tmp_path):
    start = [*runs.opening(f"I am {EMAIL}, on {PHONE}."), runs.ask(f"zqgood {EMAIL}"), runs.result(f'["{KEY}"]')]
    shared = {"family": EMAIL, "state": "s"}
    good = runs.episode("good", [*start, runs.say(f"zqgood {PHONE}")], **shared)
    bad = runs.episode("bad", [*start, runs.say(f"No, {EMAIL}")], "failed", **shared)
    task = Task(id=EMAIL, prompt="Hi", family=EMAIL)
    return runs.write_run(tmp_path / "run", [one.model_copy(update={"task": task}) for one in (good, bad)])


@pytest.mark.parametrize("format", sorted({*FORMATS, "episodes"} - {"verl"}))
def test_an_export_counts_personal_data_and_holds_none_with_redact(run, tmp_path, format):
    assert mulligan.export(run, format=format, out=tmp_path / "raw.jsonl").personal == ALL
    exported = mulligan.export(run, format=format, out=tmp_path / "out/a.jsonl", redact=True, provenance=True)
    assert (bool(exported.rows), exported.personal) == (True, {})
    assert not RAW.search(b"".join(file.read_bytes() for file in exported.files))
    assert len(set(re.findall(r"user\d+@", "".join(file.read_text() for file in exported.files)))) == 1


def test_token_ids_are_of_the_redacted_text(run, tmp_path):
    model = runs.save_model(tmp_path / "model", "qwen2_5")
    assert mulligan.export(run, format="trl", model=model, out=tmp_path / "a.jsonl").personal == ALL
    mulligan.export(run, format="trl", model=model, out=tmp_path / "a.jsonl", redact=True)
    text = runs.tokenizer_with("qwen2_5").decode(runs.read(tmp_path / "a.jsonl")[0]["input_ids"])
    assert (RAW.search(text.encode()), text.count("@redacted.example")) == (None, 2)


def test_audit_counts_without_showing(run, capsys):
    found, after = mulligan.audit(run), mulligan.audit(run, redact=True)
    assert (found.personal_in_examples, found.personal_in_episodes) == (ALL, ALL)
    assert (after.personal_in_examples, after.personal_in_episodes) == ({}, {})
    with pytest.raises(SystemExit):
        main(["audit", str(run)])
    shown = capsys.readouterr().out
    assert "emails 1, phone numbers 1, credentials 1" in shown and not RAW.search(shown.encode())


def log(email=EMAIL):
    turns = [user(f"Pay {email}."), calls(("a", "pay", {"to": email})), result("a", f"{PHONE} {KEY}"), says("Done.")]
    return {"messages": turns, "reward": 1, "reference": [{"name": "pay", "arguments": {"to": email}}]}


def test_a_redacted_import_stores_nothing_raw_and_resumes(tmp_path):
    run, file = tmp_path / "run", save(tmp_path, log(), name=f"{EMAIL} log.jsonl")
    main(["import", str(run), "--redact", str(file)])
    assert not RAW.search(b"".join(part.read_bytes() for part in run.rglob("*") if part.is_file()))
    [(episode, _)] = stored(run)
    assert episode.reference[0].same_as(episode.path[2].message.tool_calls[0])
    longer = save(tmp_path, {"messages": [user("To bo@corp.io"), says("Ok")]}, log())
    assert mulligan.import_episodes(run, longer, redact=True).new == 1
    guess = mulligan.import_episodes(run, save(tmp_path, log("other@corp.io")), redact=True)
    assert guess.new == 0  # so no id confirms a guess
    with pytest.raises(MulliganError, match="imported with --redact"):
        mulligan.import_episodes(run, file)


def test_a_redacted_log_is_not_replayed_but_is_still_held_out(tmp_path):
    class Payments(Bank):
        @classmethod
        def tasks(cls, split):
            own = Bank.tasks(split)
            return own if split == "train" else [own[0].model_copy(update={"prompt": f"Pay {EMAIL}."})]

    file = save(tmp_path, log(), {"messages": deposit()})
    imported = mulligan.import_episodes(tmp_path / "run", file, env=Payments, redact=True)
    assert imported.replay == {"redacted": 1, "reproduced": 1}
    assert [review.rejection for _, review in stored(tmp_path / "run")] == ["held_out_task", None]
    assert mulligan.audit(tmp_path / "run", env=Payments).violations == []


def test_a_value_that_one_episode_gives_away_is_hidden_in_the_tasks_others(tmp_path):
    asked = user("Ring 4158675309.")
    dialled = [asked, calls(("a", "dial", {"phone": "4158675309"})), result("a", "ok"), says("Done.")]
    logs = {"messages": [asked, says("I will.")], "reward": 1}, {"messages": dialled, "reward": 0}
    mulligan.import_episodes(run := tmp_path / "run", save(tmp_path, *logs))
    for format in ("openai", "episodes"):
        exported = mulligan.export(run, format=format, out=tmp_path / "a.jsonl", recorded=True, redact=True)
        assert exported.rows and not RAW.search(exported.out.read_bytes())


@pytest.mark.parametrize("format", ["openai", "episodes"])
def test_nothing_in_a_redacted_export_confirms_a_guess_and_labels_still_find_their_episodes(tmp_path, format):
    def exported(name, redact):
        mulligan.import_episodes(tmp_path / name, save(tmp_path, log()))
        options = {"format": format, "recorded": True, "provenance": True, "overwrite": True}
        [row] = runs.read(mulligan.export(tmp_path / name, out=tmp_path / "a.jsonl", redact=redact, **options).out)
        return row.get("meta", row)

    real, guesses = exported("run", True), [exported("guess", redact) for redact in (False, True)]
    assert "seed" not in real and exported("run", True) == real
    assert all(real[name] != guess[name] for guess in guesses for name in ("id", "task_id"))
    assert mulligan.label(tmp_path / "run", save(tmp_path, {"id": real["id"], "veto": True})).vetoes == 1


def test_a_redacted_pair_names_its_sides_as_the_episodes_do(run, tmp_path):
    [pair], episodes = (
        runs.read(mulligan.export(run, format=format, out=tmp_path / "a.jsonl", redact=True, provenance=True).out)
        for format in ("trl-dpo", "episodes")
    )
    assert {pair["meta"]["id"], pair["meta"]["rejected"]} == {row["id"] for row in episodes} - {"good", "bad"}
    assert pair["meta"]["state"] == episodes[0]["state"] != "s"
