"""One LoRA adapter that does what several did, each trained on the merged result of those before it."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from mulligan.core.errors import MulliganError
from mulligan.core.files import write_whole
from mulligan.models.lineage import ADAPTER_FOLDER

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def stack_adapters(checkpoints: Sequence[Path], out: Path) -> None:
    """The sum of the updates B·A is the Bs side by side times the As on top of each other. So ranks add up."""
    if (out / _CONFIG).exists():  # it is written last, and a server may be reading the weights
        return
    folders = [checkpoint / ADAPTER_FOLDER for checkpoint in checkpoints]
    if missing := [folder for folder in folders if not (folder / _CONFIG).exists()]:
        raise MulliganError(f"{missing[0]} is gone; restore it, or remove that checkpoint to train it again")
    configs = [json.loads((folder / _CONFIG).read_bytes()) for folder in folders]
    adapters = [load_file(folder / _WEIGHTS) for folder in folders]
    scales = [config["lora_alpha"] / config["r"] for config in configs]
    stacked = {
        name: np.vstack([adapter[name] for adapter in adapters])
        if ".lora_A." in name
        else np.hstack([scale * adapter[name] for scale, adapter in zip(scales, adapters, strict=True)])
        for name in adapters[0]
    }
    out.mkdir(parents=True, exist_ok=True)
    save_file(stacked, out / _WEIGHTS, metadata={"format": "pt"})
    rank = sum(config["r"] for config in configs)
    with write_whole(out / _CONFIG) as file:
        json.dump(configs[0] | {"r": rank, "lora_alpha": rank}, file, indent=2)
