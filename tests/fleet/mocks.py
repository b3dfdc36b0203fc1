"""Servers with vLLM's and SGLang's routes for loading weights, and a teller who says which weights answered."""

import re
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mulligan import Task
from tests.support.bank import Bank
from tests.support.server import Response, calls, failure, says, serve


class BigBank(Bank):
    """You move money."""

    @classmethod
    def tasks(cls, split):
        amounts = range(100, 130) if split == "train" else range(200, 202)
        return [Task(id=n, prompt=f"Deposit {n}.", data={"amount": n}) for n in amounts]


def amount_in(body):
    return int(re.search(r"Deposit (\d+)", str(body["messages"]))[1])


def teller(body, signed=""):
    """Deposits one too many, unless it has been told more than the task."""
    said = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if body["messages"][-1]["role"] == "tool":
        return says(f"Done. {signed}".strip())
    return calls("deposit", amount=amount_in(body) + (len(said) == 1 and "\n" not in said[0]))


class Mock:
    """Starts with the weights `root` under the name m, and answers to any name."""

    def __init__(self, root="org/base"):
        self.root, self.loads, self.before_reply, self.ignores_loads = str(root), [], lambda body: None, False
        self.is_ready = True
        self.restart()

    def restart(self):
        self.weights, self.version, self.adapters = self.root, "default", {}

    def reply(self, body):
        return self.before_reply(body) or self.generate(body)

    def generate(self, body):
        return teller(body, signed=Path(self.weights).name)

    def listing(self):
        return [
            {"id": "m", "root": self.root},
            *({"id": n, "root": p, "parent": "m"} for n, p in self.adapters.items()),
        ]

    def models(self, _):
        return Response(body={"object": "list", "data": self.listing()}) if self.is_ready else failure(503)

    def routes(self):
        return {"/v1/models": self.models}

    @property
    def url(self):
        return self.server.url


class Vllm(Mock):
    def generate(self, body):
        if (weights := {"m": self.root, **self.adapters}.get(body["model"])) is None:
            return failure(404, f"The model `{body['model']}` does not exist.")
        return teller(body, signed=Path(weights).name)

    def load(self, body):
        if body["lora_name"] in self.adapters or not Path(body["lora_path"], "adapter_config.json").exists():
            return failure(400, "cannot load it")
        self.loads.append(body["lora_path"])
        self.adapters[body["lora_name"]] = body["lora_path"]
        return Response(body=f"Success: LoRA adapter '{body['lora_name']}' added successfully.")

    def routes(self):
        return super().routes() | {"/v1/load_lora_adapter": self.load}


class Sglang(Mock):
    def load(self, body):
        self.loads.append(body["model_path"])
        if not self.ignores_loads:
            self.weights, self.version = body["model_path"], body["weight_version"]
        return Response(body={"success": True, "message": "", "num_paused_requests": 0})

    def info(self, _):
        return Response(body={"model_path": self.weights, "weight_version": self.version})

    def routes(self):
        return super().routes() | {"/update_weights_from_disk": self.load, "/model_info": self.info}


class Scripted(Mock):
    """Serves what a command last wrote to the file that is named for its port, as llama.cpp does its alias."""

    def listing(self):
        file = Path(f"{self.url.split(':')[2].split('/')[0]}.txt")
        name, self.weights = file.read_text().splitlines() if file.exists() else ("m", self.root)
        return [{"id": name}]


@contextmanager
def serving(*mocks):
    with ExitStack() as stack:
        for mock in mocks:
            mock.server = stack.enter_context(serve(mock.reply, mock.routes()))
        yield mocks


def urls(mocks):
    return [mock.url for mock in mocks]
