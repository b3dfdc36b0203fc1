"""A served model for the manual's Shop, and a way to run the real command on it."""

import json
import re
from pathlib import Path

from mulligan.cli import main
from tests.support.server import calls, says

SHOP = f"{Path(__file__).with_name('shop.py')}:Shop"


def clerk(body):
    """Mistypes the SKU, unless it has been told anything more than the question."""
    messages = body["messages"]
    if messages[-1]["role"] == "tool":
        return says("I could not find it." if "unknown" in messages[-1]["content"] else messages[-1]["content"])
    said = [message["content"] for message in messages if message["role"] == "user"]
    sku = re.search(r"[A-Z]\d+", said[0])[0]
    return calls("get_stock", sku=sku if len(said) > 1 or "\n" in said[0] else "A18")


def compact(**fields):
    """JSON that is one word of a command line."""
    return json.dumps(fields, separators=(",", ":"))


def command_line(capsys):
    def command(line, code=0):
        try:
            main([SHOP if word == "SHOP" else word for word in line.split()])
            status = 0
        except SystemExit as stop:
            status = int(stop.code or 0)
        out, err = capsys.readouterr()
        assert status == code, err
        return json.loads(out) if "--json" in line and code < 2 else out + err

    return command
