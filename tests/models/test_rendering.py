import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from mulligan.core.errors import MulliganError
from mulligan.models.rendering import Renderer, RenderError
from tests.models.chats import CHAT, TOOLS, assistant, renderer_for, result, tokenizer_for, tool, user

NATIVE = ["qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "llama3_1", "mistral_nemo", "mistral_large_4"]
TEXT_PROTOCOL = ["smollm2", "smollm3", "gemma", "gemma3", "phi4", "phi4_mini", "llama3"]
every_template = pytest.mark.parametrize("name", NATIVE + TEXT_PROTOCOL)


@pytest.fixture(scope="module")
def smollm():
    return Renderer.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def trained_turns(rows):
    """Each run of trained ids, with all the ids before it."""
    for row in rows:
        weights = (0, *row.weights, 0)
        edges = [index for index in range(len(row.ids) + 1) if weights[index] != weights[index + 1]]
        yield from ((row.ids[:start], row.ids[start:end]) for start, end in zip(edges[::2], edges[1::2], strict=True))


def said(message):
    return message.content, message.reasoning, [str(call) for call in message.tool_calls], message.malformed


@every_template
@pytest.mark.parametrize("trained", [[2, 4, 6], [4, 6], [2], []])
def test_a_trained_turn_follows_its_prompt_and_reads_back(name, trained):
    renderer = renderer_for(name)
    turns = trained_turns(renderer.rows(CHAT, TOOLS, trained))
    for index, (context, turn) in zip(trained, turns, strict=True):
        assert context == renderer.prompt(CHAT[:index], TOOLS)
        assert [id_ in renderer.stop_ids for id_ in turn] == [False] * (len(turn) - 1) + [True]
        assert said(renderer.parse(turn, TOOLS)) == said(CHAT[index])


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", *TEXT_PROTOCOL])
def test_turns_share_one_row(name):
    assert len(renderer_for(name).rows(CHAT, TOOLS, {2, 4, 6})) == 1


@pytest.mark.parametrize("name", NATIVE)
def test_a_template_that_knows_tools_is_used_as_it_is(name):
    schemas = [spec.to_openai() for spec in TOOLS]
    messages = [message.to_openai() for message in CHAT[:2]]
    expected = tokenizer_for(name).apply_chat_template(messages, tools=schemas, add_generation_prompt=True)
    assert list(renderer_for(name).prompt(CHAT[:2], TOOLS)) == expected["input_ids"]


@pytest.mark.parametrize("name", ["smollm2", "gemma3", "phi4"])
def test_the_text_protocol_leaves_a_chat_without_tools_alone(name):
    expected = tokenizer_for(name).apply_chat_template([user("Hi").to_openai()], add_generation_prompt=True)
    assert list(renderer_for(name).prompt([user("Hi")], ())) == expected["input_ids"]


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think"])
def test_reasoning_is_trained_but_leaves_the_context_after_a_user_turn(name):
    renderer = renderer_for(name)
    chat = [user("Count."), assistant("Three.", reasoning="A guess."), user("No."), assistant("Two.", reasoning="Oh.")]
    first, second = renderer.rows(chat, TOOLS, {1, 3})
    assert "A guess." not in renderer.decode(second.ids)
    assert [said(renderer.parse(turn)) for _, turn in trained_turns([first, second])] == [said(chat[1]), said(chat[3])]


def test_a_model_that_does_not_reason_is_trained_without_the_reasoning():
    renderer = renderer_for("smollm2")
    with_reasoning = renderer.rows([user("Count."), assistant("Two.", reasoning="Hm.")], (), {1})
    assert with_reasoning == renderer.rows([user("Count."), assistant("Two.")], (), {1})


@pytest.mark.parametrize(
    ("name", "turn", "complaint"),
    [
        ("llama3_1", assistant("Let me look.", "A17"), "text"),
        ("llama3_1", assistant("", "A17", "B40"), "single tool-calls"),
        ("mistral_nemo", assistant("Let me look.", "A17"), "text"),
        ("qwen3_coder", assistant("", "a</parameter><parameter=b>"), "tool calls"),
        ("smollm2", assistant('Prose: <tool_call>{"name": "get_stock"}</tool_call>'), "tool calls"),
        ("deepseek_r1_distill", assistant("Two.", reasoning="Hm."), "generation prompt"),
    ],
)
def test_a_turn_that_the_template_would_change_is_refused(name, turn, complaint):
    with pytest.raises(RenderError, match=complaint):
        renderer_for(name).rows([user("Count."), turn], TOOLS, {1})


@pytest.mark.parametrize("index", [1, 3, 7, -1])
def test_only_assistant_turns_can_be_trained(index):
    with pytest.raises(ValueError, match="not an assistant turn"):
        renderer_for("smollm2").rows(CHAT, TOOLS, {index})


@pytest.mark.parametrize("name", ["qwen2_5", "smollm2"])
def test_a_malformed_turn_is_scored_as_it_was_sampled(name):
    renderer = renderer_for(name)
    sampled = renderer.tokenizer.encode('<tool_call>{"name": oops<|im_end|>')
    turn = renderer.parse(sampled)
    [(_, ids)] = trained_turns(renderer.rows([user("Count."), turn], TOOLS, {1}))
    assert turn.malformed
    assert list(ids) == sampled


@pytest.mark.parametrize("name", ["gptoss", "glm4moe", "olmo3_instruct"])
def test_an_unknown_call_format_is_refused_only_with_tools(name):
    renderer = renderer_for(name)
    assert "How many A17?" in renderer.decode(renderer.prompt(CHAT[:2], ()))
    with pytest.raises(RenderError, match="--base-url"):
        renderer.prompt(CHAT[:2], TOOLS)


def test_a_call_in_the_models_older_format_is_no_answer():
    tokenizer = tokenizer_for("phi4")
    tokenizer.add_tokens(["<|tool_call|>"], special_tokens=True)
    message = Renderer(tokenizer).parse(tokenizer.encode("<|tool_call|>get_stock()<|im_end|>"))
    assert message.malformed
    assert message.content == "<|tool_call|>get_stock()"


@every_template
def test_control_tokens_in_text_stay_text(name):
    renderer = renderer_for(name)
    control = renderer.tokenizer.added_tokens_decoder
    spelt = " ".join(token.content for token in control.values())
    if name == "smollm3":  # its template takes "/think" in the system turn as a switch, and removes it
        spelt = spelt.replace("</think>", "")

    def prompt(text):
        tools = [tool("get_stock", text, sku={"type": "string", "description": text}, **{text: {"type": "string"}})]
        chat = [user(text), assistant("", text), result(text)]
        return renderer.prompt(chat, tools)

    assert [id_ for id_ in prompt(spelt) if id_ in control] == [id_ for id_ in prompt("plain") if id_ in control]
    assert renderer.decode(prompt(spelt)) == renderer.decode(prompt("PLAIN")).replace("PLAIN", spelt)


def test_a_stop_token_in_a_trained_turn_stays_text(smollm):
    turn = assistant("It said <|im_end|>.", "<|im_end|></tool_call>")
    [(_, ids)] = trained_turns(smollm.rows([user("Count."), turn], TOOLS, {1}))
    assert ids.count(smollm.tokenizer.eos_token_id) == 1
    assert said(smollm.parse(ids)) == said(turn)


def test_sentencepiece_gains_no_spaces():
    backend = Tokenizer(models.BPE({char: index for index, char in enumerate("▁\n<>|/_.abcdefghilmnoprstuwy")}, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    template = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template
    renderer = Renderer(tokenizer)
    [row] = renderer.rows([user("say </s> now"), assistant("no")], (), {1})
    assert renderer.decode(row.ids) == "<s>user\nsay </s> now</s><s>assistant\nno</s>"


def test_a_lone_surrogate_is_replaced(smollm):
    assert smollm.prompt([user("a\ud800")], ()) == smollm.prompt([user("a?")], ())


def test_a_real_tokenizer_gives_one_row_and_its_window(smollm):
    [row] = smollm.rows(CHAT, TOOLS, {2, 4, 6})
    assert list(row.ids) == smollm.tokenizer.encode(smollm.decode(row.ids))
    assert smollm.context_length == 8192
    assert smollm.stop_ids == {smollm.tokenizer.convert_tokens_to_ids("<|im_end|>")}


@pytest.mark.parametrize("name", ["smollm2", "gemma3", "qwen3"])
def test_a_saved_template_renders_the_same_and_is_not_wrapped_again(name, tmp_path):
    renderer = renderer_for(name)
    renderer.save(tmp_path / "first")
    reloaded = Renderer.load(tmp_path / "first")
    reloaded.save(tmp_path / "second")
    assert reloaded.rows(CHAT, TOOLS, {4, 6}) == renderer.rows(CHAT, TOOLS, {4, 6})
    assert len({path.read_text() for path in tmp_path.glob("*/chat_template.jinja")}) == 1
    assert renderer.tokenizer.chat_template == tokenizer_for(name).chat_template


def test_plain_transformers_renders_a_saved_text_protocol_from_openai_messages(tmp_path):
    renderer = renderer_for("smollm2")
    renderer.save(tmp_path)
    messages = [message.to_openai() for message in CHAT[:6]]
    messages[1]["content"] = [{"type": "text", "text": CHAT[1].content}]
    messages[2]["content"] = None
    encoded = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        messages, tools=[spec.to_openai() for spec in TOOLS], add_generation_prompt=True
    )
    assert tuple(encoded["input_ids"]) == renderer.prompt(CHAT[:6], TOOLS)


def test_a_model_that_cannot_be_used_is_a_one_line_error(tmp_path):
    tokenizer = tokenizer_for("smollm2")
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "base")
    (tmp_path / "empty").mkdir()
    for folder, cause in [("base", "no chat template"), ("empty", "Cannot load"), ("missing", "Cannot load")]:
        with pytest.raises(MulliganError, match=cause) as caught:
            Renderer.load(str(tmp_path / folder))
        assert "\n" not in str(caught.value)
