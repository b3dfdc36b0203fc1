import copy
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan import MulliganError
from mulligan.core import scanning
from mulligan.core.episode import Episode
from mulligan.data.importers import Skip
from mulligan.data.importers.records import read_records
from mulligan.data.review import review_log
from tests.importers.logs import CHAT, FORMS, read, read_one, save, says, user

RECORDS = [{"messages": [user("a\u2028b\x85c é"), says("d")], "reward": 1}, {"messages": CHAT, "cost": float("nan")}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=6,
)


def ids_in(folder, text):
    (folder / "saved.txt").write_bytes(text.encode())
    return [episode.id for episode in read(folder / "saved.txt")]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n\n" + "\n \n".join(LINES),
        "".join(f"\ufeff{line}\n" for line in LINES),
        json.dumps(RECORDS, indent=2, sort_keys=True),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ],
    ids=["windows", "blank lines", "joined files", "array", "indented objects"],
)
def test_layout_changes_nothing(tmp_path, text):
    assert ids_in(tmp_path, text) == [episode.id for episode in read(save(tmp_path, *RECORDS))]


def test_a_message_a_line_is_one_conversation(tmp_path):
    assert read(save(tmp_path, *CHAT)) == [read_one(tmp_path, CHAT)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"{LINES[0]}\n\n{{'messages': []}}\n".encode(), r"line 3: not valid JSON \(expecting a name in double"),
        (f"{LINES[0]}\n{LINES[1][:40]}".encode(), r"line 2: not valid JSON \(unterminated string\)"),
        (f"[{LINES[0]},\n{LINES[1]}".encode(), "line 2: .*the file ends too soon"),
        (b'{}\n{"messages": "caf\xe9"}', "line 2: the text is not UTF-8"),
        (b"\n" + b"[" * 100_000, "line 2: the JSON is nested too deeply"),
        (b'{"a": ' + b"1" * 5000 + b"}", "line 1: a number has thousands of digits"),
    ],
    ids=["quotes", "cut line", "cut array", "latin-1", "nesting", "number"],
)
def test_a_bad_file_is_named_with_its_line_and_cause(tmp_path, content, expected):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(MulliganError, match=rf"bad\.json, {expected}"):
        read(tmp_path / "bad.json")


def test_absurd_sizes_are_refused(tmp_path, monkeypatch):
    assert read_one(tmp_path, [user("Hi.")] * 10_001).reason == "too_long"
    monkeypatch.setattr(scanning, "CHUNK_SIZE", 64)
    monkeypatch.setattr(scanning, "MAX_VALUE_LENGTH", 1000)
    assert len(read(save(tmp_path, [{"messages": CHAT}] * 50))) == 50
    with pytest.raises(MulliganError, match="line 1: one value is over"):
        read(save(tmp_path, {"messages": CHAT * 50}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@given(st.lists(JSON, max_size=4), st.integers(1, 40), st.sampled_from([None, 1]))
def test_chunk_boundaries_change_nothing(folder, values, chunk_size, indent):
    text = json.dumps([{"value": value} for value in values], indent=indent)
    (folder / "log.json").write_text(text)
    with patch.object(scanning, "CHUNK_SIZE", chunk_size):
        assert [value for _, value in read_records(folder / "log.json", int)] == json.loads(text)


def places_in(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@settings(max_examples=400)
@given(
    st.sampled_from(list(FORMS)), st.lists(st.tuples(st.integers(0, 99), JSON | st.just(...)), min_size=1, max_size=3)
)
def test_a_damaged_record_is_imported_or_skipped(folder, form, damage):
    record = json.loads(json.dumps(FORMS[form]))
    for number, value in damage:
        places = list(places_in(record)) or [(record := [None], 0)]
        container, key = places[number % len(places)]
        if value is ...:
            del container[key]
        else:
            container[key] = copy.deepcopy(value)
    for found in read(save(folder, record)):
        if isinstance(found, Skip):
            assert found.reason and found.detail and found.to_json()
        else:
            assert Episode.model_validate_json(found.to_json()) == found
            review = review_log(found.model_copy(update={"verdict": read_one(folder, RECORDS[0]).verdict}), "")
            assert review.rejection or review.scope == "recorded"


@given(st.integers(0, len(LINES[1])), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_bytes_give_a_plain_error_or_accounted_records(folder, position, inserted, removed):
    line = LINES[1].encode()
    (folder / "log.json").write_bytes(line[:position] + inserted + line[position + removed :])
    try:
        assert read(folder / "log.json")
    except MulliganError as error:
        assert "log.json, line " in str(error) and "\n" not in str(error)
