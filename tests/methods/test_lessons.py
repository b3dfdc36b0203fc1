import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mulligan import MulliganError, Task
from mulligan.cli.lessons import app
from mulligan.core.skills import Lift, load_skills
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson, most_relevant
from mulligan.methods.reflexion.markdown import as_markdown
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.trial import Trace
from mulligan.methods.reflexion.words import one_line
from mulligan.pipeline.commands.lessons import export_lessons, list_lessons, promote_lessons, remove_lessons

STOCK, CAFE = "Check the stock before you order.", "Round café prices up."
HELPFUL = Lift(failures=9, with_skill=6, without_skill=2)
PIECES = [*"\\`*_[]()<>&#|~!-+=.:1 \n\ta\x1b\u202e", "<b>", "&amp;", "http://x.example", "1. ", "---"]
markup = st.lists(st.sampled_from(PIECES), max_size=12).map("".join).filter(one_line)


@pytest.fixture
def book(tmp_path):
    book = LessonFile(tmp_path / "lessons.jsonl")
    for text in (STOCK, CAFE):
        book.add(Lesson(text=text, tasks=("first",)), limit=9)
    return book


def texts(lessons):
    return [lesson.text for lesson in lessons]


def test_the_same_advice_is_kept_once_and_its_opposite_is_kept_too(book):
    long = (
        "When the first warehouse has run out of an item, do ask the second warehouse for it before you reply to them"
    )
    opposites = ["Order before you check the stock.", long, long.replace("do ask", "do not ask")]
    for text in ["check the stock, before you order", STOCK, *opposites, f"{long} today"]:
        book.add(Lesson(text=text, tasks=("second",)), limit=9)
    assert texts(book.read()) == [STOCK, CAFE, *opposites]
    assert book.read()[0].tasks == ("first", "second")


def test_a_full_file_drops_the_oldest_lesson_without_lift(book):
    book.record_lifts({book.read()[0].id: HELPFUL})
    for number in range(5):
        book.add(Lesson(text=f"Lesson {number}", tasks=("other",)), limit=3)
    assert texts(book.read()) == [STOCK, "Lesson 3", "Lesson 4"]


def test_rare_words_decide_relevance_and_the_irrelevant_are_left_out():
    lessons = [Lesson(text=text) for text in ("Order early.", "Order twice.", "Refunds need receipts.", "Be brief.")]
    assert texts(most_relevant(lessons, "Refund the order.", 9)) == [lessons[2].text, "Order early.", "Order twice."]
    assert len(most_relevant(lessons, "Refund the order.", 1)) == 1


@pytest.mark.parametrize(
    ("success", "reflection", "kept"),
    [
        (Trace("It is 4.5", ["get(B40)"]), "Get B40, say 4.5, retry a 503.", "Get (value), say (value), retry a 503."),
        (Trace("Canberra."), "I said Sydney; say Canberra.", "I said Sydney; say (value)."),
    ],
)
def test_a_lesson_does_not_keep_the_answer_of_its_task(success, reflection, kept):
    assert Lesson.learned(reflection, Task(id="1", prompt="?"), success).text == kept


def test_two_writers_lose_nothing(tmp_path):
    def write(number):
        LessonFile(tmp_path / "lessons.jsonl").add(Lesson(text=f"Lesson {number}"), limit=99)

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(write, range(24)))
    assert len(LessonFile(tmp_path / "lessons.jsonl").read()) == 24


def test_a_write_that_is_cut_short_leaves_the_file_as_it_was(book, monkeypatch):
    def interrupt(lesson):
        raise KeyboardInterrupt

    before = book.file.read_bytes()
    monkeypatch.setattr(Lesson, "to_json", interrupt)
    with pytest.raises(KeyboardInterrupt):
        book.add(Lesson(text="New."), limit=9)
    assert book.file.read_bytes() == before


def test_a_link_stays_a_link_and_a_private_file_private(book, tmp_path):
    (link := tmp_path / "link").symlink_to(book.file)
    book.file.chmod(0o600)
    LessonFile(link).add(Lesson(text="New."), limit=9)
    assert (link.is_symlink(), len(book.read()), book.file.stat().st_mode & 0o777) == (True, 3, 0o600)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_was_edited_by_hand_opens(book, encoding):
    edited = book.file.read_text("utf-8").replace("\n", "\r\n\r\n") + '  {"text": "By hand."}'
    book.file.write_bytes(edited.encode(encoding))
    book.add(Lesson(text="New."), limit=9)
    assert texts(book.read()) == [STOCK, CAFE, "By hand.", "New."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# My notes\n", "not a file of lessons"),
        (b'{"text": "a row of my data"}\n', "not a file of lessons"),
        (b'{"format": "mulligan-lessons", "version": 2, "new": 1}\n', "newer Mulligan"),
        (b'{"format": "mulligan-lessons", "version": 1}\n\n{"text": "cut', "line 3"),
        (b'{"format": "mulligan-lessons", "version": 1}\n{"txt": "a"}', "did you mean text"),
        (b'{"format": "caf\xe9"}', "not UTF-8"),
    ],
)
def test_any_other_file_is_refused_and_left_alone(book, content, message):
    book.file.write_bytes(content)
    with pytest.raises(MulliganError, match=message):
        book.add(Lesson(text="New."), limit=9)
    assert book.file.read_bytes() == content


@given(markup)
@example("![x](http://x.example/a.png) <script>\n# Title")
def test_in_markdown_a_lesson_is_one_item_of_plain_text(text):
    lesson = Lesson(text=text)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown([lesson]))[3:]
    assert [token.type for token in tokens if token.nesting >= 0] == [
        *("bullet_list_open", "list_item_open", "paragraph_open", "inline")
    ]
    assert [(child.type, child.content) for child in tokens[3].children] == [("text", lesson.text)]


def test_links_and_includes_are_escaped_and_identifiers_stay_readable():
    lessons = [Lesson(text="Call get_stock, not @notes or https://www.example.com")]
    assert as_markdown(lessons).endswith("- Call get_stock, not \\@notes or https\\://www\\.example.com\n")


@given(st.lists(markup.map(one_line), max_size=3), st.lists(markup.map(one_line), max_size=3))
def test_guidance_reads_back_as_the_memory_that_it_was(lessons, reflections):
    memory = Memory(tuple(lessons), tuple(reflections))
    assert Memory.read(str(memory)) == memory


def test_the_commands_list_remove_and_export(book, capsys):
    def run(command, *arguments):
        app([command, str(book.file), *arguments], exit_on_error=False)
        return capsys.readouterr().out

    with book.file.open("a") as file:
        file.write('{"text": "\\u001b[2JClear.\\nNow."}')
    assert run("list").splitlines()[2].endswith("  [2JClear. Now.")
    [cafe] = json.loads(run("list", "--about", "the price", "--json"))["lessons"]
    assert CAFE in run("remove", cafe["id"], book.read()[2].id)
    assert run("export") == f"# Lessons\n\n- {STOCK}\n"
    book.record_lifts({book.read()[0].id: HELPFUL})
    assert "repaired 6 of 9; plain retries 2" in run("promote", "--out", str(book.file.with_name("skills.toml")))


def test_an_unknown_id_removes_nothing_and_a_missing_file_is_named(book, tmp_path):
    with pytest.raises(MulliganError, match="no lesson nope"):
        remove_lessons(book.file, book.read()[0].id, "nope")
    assert len(book.read()) == 2
    with pytest.raises(MulliganError, match="there is no file"):
        list_lessons(tmp_path / "typo")


@pytest.mark.parametrize("write", [export_lessons, promote_lessons])
def test_no_file_is_overwritten_unasked(book, tmp_path, write):
    book.record_lifts({book.read()[0].id: HELPFUL})
    (out := tmp_path / "mine").write_text("Mine.")
    with pytest.raises(MulliganError, match="--overwrite"):
        write(book.file, out=out)
    with pytest.raises(MulliganError, match="lessons itself"):
        write(book.file, out=book.file, overwrite=True)
    assert (out.read_text(), len(book.read())) == ("Mine.", 2)
    write(book.file, out=out, overwrite=True)
    assert STOCK in out.read_text("utf-8")


@pytest.mark.parametrize(
    "lift", [None, Lift(failures=9, with_skill=3, without_skill=3), Lift(failures=4, with_skill=4, without_skill=0)]
)
def test_only_a_lesson_with_enough_measured_lift_becomes_a_skill(book, tmp_path, lift):
    book.record_lifts({lesson.id: measured for lesson, measured in zip(book.read(), (HELPFUL, lift), strict=True)})
    promote_lessons(book.file, out=tmp_path / "skills.toml")
    assert [(skill.text, skill.lift) for skill in load_skills(tmp_path / "skills.toml")] == [(STOCK, HELPFUL)]
