"""A model made ready for training, and its way back to an ordinary checkpoint."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PreTrainedModel
from transformers.utils.logging import set_tqdm_hook

from mulligan.core.errors import MulliganError
from mulligan.core.record import derive_seed
from mulligan.core.tokens import Row
from mulligan.core.train_settings import TrainSettings
from mulligan.models.engine.loading import default_device, fast_dtype, load_model
from mulligan.models.lineage import ADAPTER_FOLDER
from mulligan.training import ranks
from mulligan.training.architectures import can_pack
from mulligan.training.attention import TREE_ATTENTION
from mulligan.training.kernel_check import checked_attention
from mulligan.training.memory import USABLE_SHARE, Room
from mulligan.training.optimizer import MasterOptimizer
from mulligan.training.sharding import own_part, spread, whole

LORA_ALPHA = 32  # fixed, so that one learning rate suits every rank
SHARD_SIZE = "4GB"  # writing a shard can take a copy of it
CPU = torch.device("cpu")

logger = logging.getLogger(__name__)


class Learner:
    """A model and its optimiser. A loss calls `backward` through `model`, then `optimizer.step`."""

    def __init__(self, model_name: str, settings: TrainSettings, total_steps: int) -> None:
        self._model_name, self._settings = model_name, settings
        device, alone, full = default_device(), ranks.count() == 1, settings.lora_rank is None
        dtype = {"auto": fast_dtype(device), "bf16": torch.bfloat16, "fp32": torch.float32}[settings.precision]
        stored = torch.float32 if full and not alone else dtype
        self.model = load_model(model_name, dtype=stored, device=device if alone else CPU).requires_grad_()
        torch.manual_seed(derive_seed(settings.seed, "adapters"))
        self._adapted = None if settings.lora_rank is None else _add_adapters(self.model, settings.lora_rank)
        _prepare(self.model, dtype, device)
        self.checkpointing = settings.activation_checkpointing
        if self.checkpointing:
            _enable_checkpointing(self.model)
        if not alone:
            spread(self.model, device, dtype)

        weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        exact = self.model
        if full and stored != torch.float32:  # an earlier round's updates are finer than bf16
            exact = load_model(model_name, dtype=torch.float32, device=device)
        masters = {name: exact.get_parameter(name).detach().float() for name in weights} if alone else weights
        self.optimizer = MasterOptimizer(weights, masters, settings, total_steps)
        self.room = None
        """For activations, on a GPU."""
        if device.type == "cuda" and can_pack(self.model.config):
            self.room = room_on(self.model, dtype, torch.cuda.get_device_properties(device).total_memory)

    def make_room(self, examples: Sequence[Sequence[Row]]) -> int | None:
        """The size of a pass for this step. From the first that would not fit, activations are recomputed."""
        if self.room is None:
            return self._settings.tokens_per_pass
        longest = max((len(row.ids) for rows in examples for row in rows), default=0)
        tokens, checkpointing = self.room.plan(longest, self._settings.tokens_per_pass)
        if checkpointing and not self.checkpointing:
            logger.info("Passes of %s tokens would not fit, so activation checkpointing is now on.", f"{tokens:,}")
            _enable_checkpointing(self.model)
            self.checkpointing = True
        return tokens

    @contextmanager
    def reference(self) -> Iterator[PreTrainedModel]:
        """The model as it started, without gradients. Only a full fine-tune needs a second copy for that."""
        with torch.no_grad():
            if self._adapted is None:
                yield self._frozen
            else:
                with self._adapted.disable_adapter():
                    yield self.model

    @cached_property
    def _frozen(self) -> PreTrainedModel:
        frozen = load_model(self._model_name, dtype=self.model.dtype, device=self.model.device)
        frozen.set_attn_implementation(self.model.config._attn_implementation)
        return frozen

    def save(self, out: Path) -> None:
        """Write an ordinary checkpoint, with any adapters merged. It is in fp32, which keeps small updates."""
        masters = ((name, whole(master.detach())) for name, master in self.optimizer.masters.items())
        trained = {name: master.cpu() for name, master in masters if ranks.index() == 0}
        ranks.from_main(lambda: self._write(trained, out))

    def _write(self, trained: dict[str, torch.Tensor], out: Path) -> None:
        model = load_model(self._model_name, dtype=torch.float32, device=CPU)
        rank = self._settings.lora_rank
        adapted = None if rank is None else _add_adapters(model, rank)
        for name, master in trained.items():
            model.get_parameter(name).data = master
        if adapted is not None:
            adapted.save_pretrained(str(out / ADAPTER_FOLDER), save_embedding_layers=False)  # for a server
            model = adapted.merge_and_unload()
        previous_hook = set_tqdm_hook(lambda make_bar, args, options: make_bar(*args, **options | {"disable": True}))
        try:
            model.save_pretrained(out, max_shard_size=SHARD_SIZE)
        finally:
            set_tqdm_hook(previous_hook)


def room_on(model: PreTrainedModel, dtype: torch.dtype, card_bytes: int) -> Room:
    """What is left beside the weights, and for each trained one its fp32 master, its gradient and AdamW's moments."""
    held = 0
    for weight in model.parameters():
        optimizer_bytes = (12 if weight.dtype == torch.float32 else 16) if weight.requires_grad else 0
        held += own_part(weight).numel() * (weight.element_size() + optimizer_bytes)
    return Room.of(model.config, dtype, USABLE_SHARE * card_bytes - held)


def _add_adapters(model: PreTrainedModel, rank: int) -> PeftModel:
    """Changes the model in place, and freezes its own weights."""
    config = LoraConfig(r=rank, lora_alpha=LORA_ALPHA, target_modules="all-linear")
    try:
        adapted = get_peft_model(model, config, autocast_adapter_dtype=False)
    except ValueError as error:
        raise MulliganError(f"LoRA does not fit this {model.config.model_type} model. Unset lora_rank.") from error
    assert isinstance(adapted, PeftModel)
    return adapted


def _prepare(model: PreTrainedModel, dtype: torch.dtype, device: torch.device) -> None:
    model.train()
    _disable_dropout(model)
    if can_pack(model.config):
        on_gpu = device.type == "cuda"
        model.set_attn_implementation(checked_attention(model.config, dtype, device) if on_gpu else TREE_ATTENTION)
    else:
        logger.warning("This %s model cannot share prefixes, so it trains row by row.", model.config.model_type)
        if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # the default kernel ignores the cap


def _enable_checkpointing(model: PreTrainedModel) -> None:
    if not model.supports_gradient_checkpointing:
        raise MulliganError(f"{model.config.model_type} has no activation checkpointing. Turn that setting off.")
    # transformers renamed this method within the versions that we support.
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable({"use_reentrant": False})


def _disable_dropout(model: PreTrainedModel) -> None:
    """With dropout, results would depend on how rows are packed into passes."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if "dropout" in name and isinstance(value, float):
                setattr(module, name, 0.0)
