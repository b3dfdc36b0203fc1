import functools

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

TINY = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.3,  # large enough that attending to a wrong token shows
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Saves a small random model of any architecture, and gives its folder."""
    folders = {}

    def build(model_type="llama", **options):
        key = repr((model_type, options))
        if key not in folders:
            torch.manual_seed(0)
            settings = {name: value for name, value in (TINY | options).items() if value is not ...}
            folders[key] = str(tmp_path_factory.mktemp(model_type))
            AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings)).save_pretrained(folders[key])
        return folders[key]

    return build


@pytest.fixture(autouse=True)
def one_thread():
    """Threads only slow tensors this small."""
    restore = functools.partial(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)
    yield
    restore()
