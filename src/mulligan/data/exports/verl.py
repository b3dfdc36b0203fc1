"""verl. Its own loader trains every assistant turn, so the export is token ids and a dataset class that reads them."""

import json
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from pathlib import Path

from mulligan.data.exports.chat import Chat
from mulligan.data.exports.configs import omegaconf
from mulligan.data.exports.format import Format, Json
from mulligan.data.exports.tokens import Tokens

_ROWS_IN_A_GROUP = 256


class Verl(Format):
    name = "verl"
    tokenizer = "required"

    def rows(self, chat: Chat) -> list[Json]:
        return [{"input_ids": row.ids, "loss_mask": list(map(int, row.weights))} for row in self._tokens.rows(chat)]

    def write(self, rows: Iterable[Json], file: Path) -> None:
        import pyarrow as pa  # in the `local` extra
        import pyarrow.parquet as pq

        schema = pa.schema({"input_ids": pa.list_(pa.int32()), "loss_mask": pa.list_(pa.int8()), "meta": pa.string()})
        records = (row | {"meta": json.dumps(row["meta"]) if "meta" in row else None} for row in rows)
        with pq.ParquetWriter(file, schema) as writer:
            while group := list(islice(records, _ROWS_IN_A_GROUP)):
                writer.write_table(pa.Table.from_pylist(group, schema))

    def side_files(self) -> dict[str, str]:
        target = self.target
        settings = {
            "hydra": {"searchpath": ["pkg://verl.trainer.config"]},
            "defaults": ["sft_trainer_engine", "_self_"],
            "data": {
                "train_files": target.out.name,
                "custom_cls": {"path": target.beside("dataset.py"), "name": "TokenDataset"},
                "pad_mode": "no_padding",
                "max_token_len_per_gpu": max(self._tokens.longest, 8192),
            },
            "model": {**target.model_as("path"), "custom_chat_template": self._tokens.template},
        }
        return {
            target.beside("yaml"): omegaconf(settings),
            target.beside("dataset.py"): files(__package__).joinpath("verl_dataset.py.in").read_text("utf-8"),
        }

    def command(self) -> list[str]:
        config = ["--config-path", "THIS_FOLDER", "--config-name", self.target.beside("yaml")]
        return ["torchrun", "--standalone", "-m", "verl.trainer.sft_trainer", *config]

    def notes(self) -> str:
        return (
            "The file is Parquet. Each row has `input_ids` and `loss_mask`, which fit only this model's tokenizer. "
            "verl's own loader trains every assistant turn, so the config names the dataset class beside this card, "
            "which never cuts a row. It also holds the chat template that was used. THIS_FOLDER is this folder's "
            "absolute path. verl drops a last, incomplete batch, so fit `data.train_batch_size` to the number of rows."
        )

    @property
    def _tokens(self) -> Tokens:
        assert self.target.tokens is not None
        return self.target.tokens
