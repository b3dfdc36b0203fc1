"""Converts SmolLM2, or a checkpoint trained from it, to GGUF. conda-forge's llama.cpp ships no converter."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

from mulligan.models.rendering import Renderer

_SHAPE = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}


def as_checkpoint(model, folder):
    """A Hugging Face model with the chat template that Mulligan would save with it. The weights are linked."""
    folder.mkdir(parents=True)
    source = Path(snapshot_download(model, allow_patterns=["*config.json", "model.safetensors"]))
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (folder / name).symlink_to(source / name)
    Renderer.load(model).save(folder)
    return folder


def write_gguf(checkpoint, out, *, bf16=False):
    """The default is float32, which is exact, and which that build runs fastest on a CPU."""
    config = json.loads((checkpoint / "config.json").read_text("utf-8"))
    writer = gguf.GGUFWriter(out, arch="llama")
    for key, source in _SHAPE.items():
        getattr(writer, f"add_{key}")(config[source])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, checkpoint)
    for name, array in _tensors(checkpoint, config):
        kind = gguf.GGMLQuantizationType["BF16" if bf16 and array.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def _add_tokenizer(writer, checkpoint):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = {added["content"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([f"{left} {right}" for left, right in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template((checkpoint / "chat_template.jinja").read_text("utf-8"))


def _tensors(checkpoint, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # transformers rotates row i of a head with row i + half, and llama.cpp rotates neighbours.
    neighbours = np.arange(head_size).reshape(2, -1).T.ravel()
    with safe_open(checkpoint / "model.safetensors", "pt") as weights:
        for name in sorted(weights.keys()):
            array = weights.get_tensor(name).float().numpy()
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                array = array[(np.arange(0, len(array), head_size)[:, None] + neighbours).ravel()]
            yield f"{names[name.removesuffix('.weight')]}.weight", array
