"""The manual's Shop, unchanged, through the real command against a served model."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.clerk import SHOP, clerk, command_line, compact
from tests.support.server import failure, serve

SKILL = "Look at the code in the question once more."
KEY = "sk-test-0123456789"


@pytest.fixture
def mulligan(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("skills.toml").write_text(f'[[skill]]\nwhen = "unknown_sku"\ntext = "{SKILL}"\n')
    return command_line(capsys)


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def test_from_collect_to_export(mulligan):
    with serve(clerk) as server:
        assert mulligan(f"collect run --env SHOP --model clerk --base-url {server.url} --json")["failed"] == 1
        assert "wrong_arguments 1" in mulligan("diagnose run")
        assert "Repaired 1 of 1" in mulligan("repair run --env SHOP --method sr,kr,ur,forward --skills skills.toml")
        report = mulligan("eval run --env SHOP")
    assert "lineage is unknown" in report and "0/1 of 1" in report
    assert "replayed 4 examples: 0 violations" in mulligan("audit run --env SHOP")
    assert "duplicate 1" in mulligan("stats run")
    assert SKILL in json.dumps(server.requests)

    mulligan("export run --format openai --out train.jsonl --provenance")
    weights = {
        row["meta"]["method"]: [message["weight"] for message in row["messages"] if message["role"] == "assistant"]
        for row in rows("train.jsonl")
    }
    assert weights == {"sr": [1, 1], "ur": [0, 1, 1], "forward": [0, 1, 1]}
    assert SKILL not in Path("train.jsonl").read_text()

    mulligan("export run --format openai --out train.jsonl --method sr")
    [row] = rows("train.jsonl")
    assert list(row) == ["messages", "tools"]
    assert json.loads(row["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"sku": "A17"}
    assert row["messages"][3] == {"role": "tool", "content": "2", "tool_call_id": "c00002000"}
    assert row["tools"][0]["function"]["name"] == "get_stock"

    mulligan("export run --format episodes --out episodes.jsonl")
    first = rows("episodes.jsonl")[0]
    assert (first["task_id"], first["outcome"], first["stop_reason"]) == ("A17", "failed", "answered")
    assert first["diagnosis"]["status"] == "hypothesis"
    assert "A18" in str(first["messages"][first["diagnosis"]["message_index"]])


def test_run_with_a_served_model_ends_in_an_export(mulligan):
    with serve(clerk) as server:
        config = f'run = "r"\nenv = "{SHOP}"\nmodel = "clerk"\nbase_url = "{server.url}"\n[repair]\nmethod = "ur"\n'
        Path("project").mkdir()
        Path("project/mulligan.toml").write_bytes(b"\xef\xbb\xbf" + config.replace("\n", "\r\n").encode())
        assert "Wrote 1 examples" in mulligan("run project/mulligan.toml")
        asked = len(server.requests)
        assert mulligan("run project/mulligan.toml --json")["rounds"][0]["repaired"][0]["repaired"] == 1
        assert len(server.requests) == asked
    assert rows("project/r/examples.jsonl")[0]["meta"]["method"] == "ur"


def test_limits_extend_a_job_and_other_settings_start_one(mulligan):
    with serve(clerk) as server, serve(clerk) as moved:
        first = mulligan(f"collect run --env SHOP --model clerk --base-url {server.url} --json")
        more = mulligan(f"collect run --env SHOP --base-url {moved.url} --samples 3 --concurrency 1 --json")
        assert (more["job"], more["episodes"], len(moved.requests)) == (first["job"], 3, 4)
        assert "new collect job, since these settings differ: seed" in mulligan("collect run --env SHOP --seed 1")
    assert mulligan("stats run --json")["episodes"] == 4


def test_an_outage_is_unscored_and_is_tried_again(mulligan):
    with serve(lambda body: failure(503)) as down, serve(clerk) as up:
        assert "could not be scored" in mulligan(f"collect run --env SHOP --model clerk --base-url {down.url}", 2)
        assert mulligan("stats run --json")["unscored"] == 1
        assert mulligan("diagnose run --json")["failures"] == 0
        mulligan(f"collect run --env SHOP --base-url {up.url}")
    assert [mulligan("stats run --json")[count] for count in ("episodes", "failed")] == [1, 1]


def test_a_key_goes_only_where_it_was_named_for_and_is_never_stored(mulligan, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-meant-for-openai")
    monkeypatch.setenv("CLERK_KEY", KEY)
    with serve(clerk) as server, serve(clerk) as other:
        mulligan(f"collect run --env SHOP --model clerk --base-url {server.url} --api-key-env CLERK_KEY")
        assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
        server.headers.clear()
        mulligan("repair run --env SHOP")
        assert "pass its base URL too" in mulligan("repair run --env SHOP --api-key-env CLERK_KEY", 2)
        assert server.headers and not any("authorization" in headers for headers in server.headers)
        keyed = f"--base-url {server.url} --api-key-env CLERK_KEY"
        mulligan(f"eval run --env SHOP {keyed} --baseline {compact(name='old', base_url=other.url)}")
        assert other.headers and not any("authorization" in headers for headers in other.headers)
    assert not any(KEY.encode() in file.read_bytes() for file in Path("run").iterdir())


def test_a_killed_process_resumes_and_holds_the_run_meanwhile(mulligan):
    stalled, release = threading.Event(), threading.Event()

    def stalls(body):
        if len(server.requests) > 9 and not release.is_set():
            stalled.set()
            release.wait(30)
        return clerk(body)

    with serve(stalls) as server:
        line = f"collect run --env {SHOP} --model clerk --base-url {server.url} --samples 8 --concurrency 1"
        with subprocess.Popen([sys.executable, "-m", "mulligan", *line.split()]) as process:
            assert stalled.wait(60)
            assert mulligan("stats run --json")["episodes"] == 4
            assert "another command is writing" in mulligan(line, 2)
            process.send_signal(signal.SIGKILL)
        release.set()
        mulligan(line)
        assert len(server.requests) == 10 + 4 * 2 - 1  # the reply that the killed episode had is not asked for again
    assert mulligan("stats run --json")["episodes"] == 8


def test_an_export_replaces_only_its_own_untouched_file(mulligan):
    with serve(clerk) as server:
        mulligan(f"collect run --env SHOP --model clerk --base-url {server.url}")
    Path("mine.jsonl").write_text("precious")
    assert "--overwrite" in mulligan("export run --format episodes --out mine.jsonl", 2)
    assert Path("mine.jsonl").read_text() == "precious"
    mulligan("export run --format episodes --out mine.jsonl --overwrite")
    assert len(rows("mine.jsonl")) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stats nowhere", "nowhere is not a run"),
        ("collect run --env SHOP", "no model was named"),
        ("collect run --model m", "no environment was named"),
        ("collect run --env shop --model m", "unknown environment 'shop'"),
        ("collect run --env gone.py:Shop --model m", "there is no file gone.py"),
        ("collect run --env broken.py:Shop --model m", "ZeroDivisionError: division by zero (broken.py, line 1)"),
        ("collect run --env json:JSONDecoder --model m", "is not an environment"),
        ("collect run --env SHOP --model m --samples 0", "--samples: Input should be greater than 0"),
        ("collect run --env SHOP --model m --faults 0.7 --mistakes 0.7", "add up to 1 at most"),
        ("collect run --env SHOP --model m --base-url localhost:1", "not an HTTP address"),
        ("collect run --smples 2", "Did you mean --samples?"),
        ("repair run --env SHOP --method magic", "there is no method magic"),
        ("repair run --env SHOP --skills typo.toml", "typo.toml: unknown setting skill.1.wen; did you mean when?"),
        ("repair run --env SHOP --skills broken.py", "broken.py is not valid TOML"),
        ("run", "cannot read mulligan.toml"),
        ("run rate.toml", "unknown setting train.learning_rat; did you mean learning_rate?"),
        ("export run --format csv --out x", "openai"),
        ("stats junk", "file is not a database"),
    ],
)
def test_a_users_error_is_one_line_and_leaves_nothing_behind(mulligan, line, message):
    Path("broken.py").write_text("1 / 0")
    Path("typo.toml").write_text('[[skill]]\ntext = "a"\nwen = "b"')
    Path("rate.toml").write_text('run = "run"\nenv = "warehouse"\nmodel = "m"\n[train]\nlearning_rat = 1')
    Path("junk").mkdir()
    Path("junk/run.sqlite").write_text("not a database at all")
    said = mulligan(line, 2)
    assert message in said
    assert said.count("\n") == 1
    assert not Path("run").exists()


def test_init_writes_a_working_environment_and_overwrites_nothing(mulligan):
    mulligan("init project")
    assert "0 problems" in mulligan("check-env project/environment.py:Shop")
    assert "exists, so nothing was written" in mulligan("init project", 2)


def test_an_endpoint_user_never_imports_torch(tmp_path):
    script = f"""
import sys
sys.modules.update(torch=None, transformers=None, peft=None, jinja2=None)
import mulligan, mulligan.cli.display
mulligan.collect("run", env={SHOP!r}, model="clerk", base_url=sys.argv[1])
mulligan.repair("run", env={SHOP!r})
mulligan.evaluate("run", env={SHOP!r})
print(mulligan.export("run", out="out.jsonl").examples)
mulligan.cli.main(["train", "run"])
"""
    with serve(clerk) as server:
        done = subprocess.run([sys.executable, "-c", script, server.url], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("2\n", 2)
    assert "needs the `local` extra" in done.stderr
