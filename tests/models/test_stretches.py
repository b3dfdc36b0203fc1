"""Text is encoded in stretches that are remembered. That must give the ids of encoding it whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mulligan.models.vocabulary import Vocabulary

MARKS = [
    AddedToken("<s>", special=True),
    AddedToken("<left>", special=True, lstrip=True),
    AddedToken("<right>", special=True, rstrip=True),
    AddedToken("<in>", special=True),
    AddedToken("a<in>", special=True),
]


@pytest.mark.parametrize("scheme", ["first", "always"])
@given(st.lists(st.sampled_from(["a", "b", " ", "\n", *(mark.content for mark in MARKS)]), max_size=9).map("".join))
def test_stretches_give_the_ids_of_the_whole_text(scheme, text):
    pieces = Tokenizer(models.BPE({"a": 0, "b": 1, "▁": 2, "\n": 3, "▁a": 4}, [("▁", "a")]))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    pieces.add_special_tokens(MARKS)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces)
    vocabulary = Vocabulary(tokenizer, template="".join(mark.content for mark in MARKS))
    assert vocabulary.encode(text) == tokenizer.encode(text, add_special_tokens=False)
