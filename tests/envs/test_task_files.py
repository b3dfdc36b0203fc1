from datetime import date

import numpy as np
import pytest

import mulligan
from mulligan import MulliganError, Task, TaskFile
from mulligan.cli import main
from mulligan.envs.loading import EnvironmentFactory
from mulligan.pipeline.checks.duplicates import near_duplicates
from mulligan.pipeline.checks.power import detectable_gain
from tests.importers.logs import deposit, save
from tests.support.bank import Bank
from tests.support.scripted import stored
from tests.support.shop import Shop

SPLITS = ("train", "dev", "test")


def task_file(folder, text, name="tasks.csv", **keywords):
    (folder / name).write_bytes(text.encode())
    return TaskFile(folder / name, **keywords)


def split_of(tasks):
    return {task.prompt: split for split in SPLITS for task in tasks(split)}


def with_tasks(tasks, base=Shop):
    return type(base.__name__, (base,), {"tasks": tasks})


def test_a_spreadsheet_loads_under_its_own_column_names(tmp_path):
    text = (
        "\ufeffOur tasks;;\r\n\r\nTicket;The question;Customer;zip;units;items;due;user\r\n"
        '007;"Two\r\nlines; here";c1;01234;3;"[{""sku"": ""A""}]";2026-01-02;"[""Yes.""]"\r\n;;;\r\n8;[VIP] Hi;c1\r\n'
    )
    columns = {"id": "ticket", "prompt": "the question", "group": "Customer"}
    first, second = task_file(tmp_path, text, **columns, types={"units": int, "due": date}, test_share=0)("train")
    data = {"zip": "01234", "units": 3, "items": [{"sku": "A"}], "due": "2026-01-02"}
    assert first == Task(id="007", prompt="Two\nlines; here", group="c1", data=data, user=["Yes."])
    assert (second.prompt, second.data) == ("[VIP] Hi", {"zip": "", "units": None, "items": "", "due": None})


def test_json_lines_keep_their_types_and_a_file_can_be_a_split(tmp_path):
    task = Task(id="1", prompt="Hi", group="g", data={"units": 2})
    test = save(tmp_path, {"id": 5.0, "prompt": "Ho", "zip": "01", "units": 1.5}, name="test.jsonl")
    tasks = TaskFile({"train": save(tmp_path, task.model_dump()), "test": test})
    assert (tasks("train"), tasks("test")) == ([task], [Task(id="5", prompt="Ho", data={"zip": "01", "units": 1.5})])


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("question\nHi\n", {}, "has no column 'prompt'"),
        ("prompt,n\nHi,1\n", {"group": "customer"}, "has no column 'customer'"),
        ("prompt\n", {}, "holds no tasks"),
        ('prompt,n\n"a\nb",1\n,2\n', {}, "line 4: prompt is empty"),
        ("prompt,n\nHi,1\nHo,x\n", {"types": {"n": int}}, "line 3: n is 'x'"),
        ("prompt,n\nHi,2.000\n", {"types": {"n": int}}, "line 2: n is '2.000'"),
        ("prompt,n\nHi, you,1\n", {}, "line 2: there are more cells"),
        ('prompt,n\n"Hi,1\nHo,2\n', {}, "line 2: a quoted cell is not closed"),
        ("prompt,n\nHi,[1]\nHo,[1\n", {}, "line 3: n is not valid JSON"),
        ("prompt,split\nHi,train\nHo,\n", {}, "line 3: the split is empty"),
        ("prompt,n,N\nHi,1,2\n", {}, "line 1: two columns"),
    ],
)
def test_a_bad_row_gives_its_file_line_and_cause(tmp_path, text, keywords, message):
    with pytest.raises(MulliganError, match=f"tasks.csv.*{message}"):
        task_file(tmp_path, text, **keywords)("train")


def test_groups_stay_together_and_no_task_moves_when_rows_are_added(tmp_path):
    rows = [f"Task {n},g{n // 3}\n" for n in range(900)]
    few = split_of(task_file(tmp_path, "prompt,group\n" + "".join(rows[:300]), dev_share=0.1))
    many = split_of(task_file(tmp_path, "prompt,group\n" + "".join(reversed(rows)), dev_share=0.1))
    assert few.items() <= many.items()
    assert all(many[f"Task {n}"] == many[f"Task {n // 3 * 3}"] for n in range(900))
    assert [list(many.values()).count(split) / 900 for split in SPLITS] == pytest.approx([0.7, 0.1, 0.2], abs=0.06)


def test_a_named_dev_split_is_held_out_without_a_share(tmp_path):
    text = "prompt,split,group\nA,Train,1\nB,validation,2\nC,test,3\nD,train,2\nE,dev,3\n"
    factory = EnvironmentFactory(with_tasks(task_file(tmp_path, text)))
    assert split_of(factory.tasks) == {"A": "train", "B": "dev", "C": "test"}
    a, b, c, d = (Task(id="", prompt=prompt).fingerprint for prompt in "ABCD")
    assert factory.held_out(0) == {b, c}
    assert factory.with_relatives({a, d}) == {a, b, d}


def test_no_test_task_reaches_training_by_a_type_a_files_name_or_an_edit(tmp_path):
    text = 'prompt,split,group,user\nA,train,1,"[""Yes.""]"\nB,test,2,\nC,train,2,\n'
    tasks = task_file(tmp_path, text, types={"split": str, "group": int, "user": list[str]}, test_share=0)
    assert split_of(EnvironmentFactory(with_tasks(tasks)).tasks) == {"A": "train", "B": "test"}
    assert tasks("train")[0] == Task(id="tasks-2", prompt="A", group="1", data={"group": 1}, user=["Yes."])
    assert split_of(TaskFile({"train": tmp_path / "tasks.csv"}))["B"] == "test"
    assert set(split_of(TaskFile({"test": tmp_path / "tasks.csv"})).values()) == {"test"}
    (tmp_path / "tasks.csv").write_text(text.replace("A,train", "A,test"))
    assert split_of(tasks)["A"] == "test"


def test_a_column_of_user_names_can_stay_data(tmp_path):
    [task] = task_file(tmp_path, "prompt,user\nHi,ada\n", types={"user": str}, test_share=0)("train")
    assert (task.user, task.data) == (None, {"user": "ada"})


def test_a_log_of_a_dev_task_is_held_out(tmp_path):
    rows = [task.model_dump() | {"split": "dev"} for task in Bank.tasks("train")]
    env = with_tasks(TaskFile(save(tmp_path, *rows, name="tasks.jsonl")), Bank)
    imported = mulligan.import_episodes(tmp_path / "run", save(tmp_path, {"messages": deposit()}), env=env)
    assert (imported.replay, stored(tmp_path / "run")[0][1].rejection) == ({"reproduced": 1}, "held_out_task")


def test_check_env_reports_twins_and_sensitivity_for_a_file_beside_the_class(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("prompt,sku,units,split\nHow many A1?,A1,2,train\nHi! how many a1,A1,2,test\n")
    code = "import mulligan\nfrom tests.support.shop import Shop\nclass Mine(Shop): tasks = mulligan.TaskFile('t.csv')"
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(SystemExit):
        main(["check-env", f"{tmp_path}/mine.py:Mine"])
    shown = capsys.readouterr().out
    assert "test task t-3 is like train task t-2" in shown
    assert "too small to show a gain" in shown


ASK = "Move my booking for 2 guests from Paris to Rome and charge the red card that you have on file."


@pytest.mark.parametrize(
    ("other", "is_twin"),
    [
        (f"Hello, could you {ASK.upper()} Thanks!", True),
        (ASK.replace("booking", "bookign"), True),
        (ASK.replace("and charge", "and simply charge"), True),
        (ASK.replace("2", "3"), False),
        (ASK.replace("red", "blue"), False),
        (ASK.replace("Paris to Rome", "Rome to Paris"), False),
        (ASK.replace("Rome", "Romeo"), False),
        (ASK.replace("and charge", "and never charge"), False),
    ],
)
def test_a_twin_differs_in_wording_and_not_in_values(other, is_twin):
    found = near_duplicates({"train": [Task(id="a", prompt=ASK)], "test": [Task(id="b", prompt=other)]})
    assert [(twin.task, twin.twin) for twin in found] == [("b", "a")] * is_twin


def test_tasks_with_a_stock_opening_are_told_apart_by_their_data():
    tasks = [Task(id=str(n), prompt="I need help.", data={"order": n}) for n in range(4)]
    assert near_duplicates({"train": tasks[:2], "test": tasks[2:]}) == []


def test_the_warehouses_templates_raise_no_alarm():
    factory = EnvironmentFactory("warehouse")
    assert near_duplicates({split: factory.tasks(split) for split in SPLITS}) == []


def test_the_detectable_gain_is_found_four_times_in_five_and_counts_groups():
    gain = detectable_gain([Task(id="", prompt=str(n)) for n in range(200)]).gain
    lost, won, _ = np.random.default_rng(0).multinomial(200, [0.05, 0.05 + gain, 0.9 - gain], 20_000).T
    assert np.mean(won - lost > 1.96 * np.sqrt(won + lost)) == pytest.approx(0.8, abs=0.03)
    grouped = detectable_gain([Task(id="", prompt=str(n), group=f"g{n // 5}") for n in range(1000)])
    assert (grouped.gain, grouped.groups) == (gain, 200)
