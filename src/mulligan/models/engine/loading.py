"""Loading a model, on the best device and in the fastest dtype."""

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import logging

from mulligan.core.errors import MulliganError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has instructions for it. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def load_model(name: str, *, dtype: torch.dtype | None = None, device: torch.device | None = None) -> PreTrainedModel:
    """Load a Hugging Face name or a folder. Nothing in the checkpoint is executed: no pickles, no remote code."""
    device = device or default_device()
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype or fast_dtype(device), device_map=device, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise MulliganError(
            f"Cannot load the model {name!r} ({cause}). Give a Hugging Face name or a folder with safetensors weights."
        ) from error
    finally:
        if had_bars:
            logging.enable_progress_bar()
    return model
