"""A help desk's MCP server. It keeps its tickets in its working folder, and knows nothing of Mulligan."""

import json
from pathlib import Path
from typing import Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("helpdesk")
TICKETS = Path("tickets.json")


@server.tool()
def find_tickets(customer: str) -> str:
    """A customer's tickets, by id."""
    tickets = json.loads(TICKETS.read_text())
    return json.dumps({id: ticket for id, ticket in tickets.items() if ticket["customer"] == customer})


@server.tool()
def set_status(ticket: str, status: Literal["open", "closed"]) -> str:
    """Close a ticket, or open it again."""
    tickets = json.loads(TICKETS.read_text())
    if ticket not in tickets:
        raise ToolError(f"there is no ticket {ticket}")
    tickets[ticket]["status"] = status
    TICKETS.write_text(json.dumps(tickets, indent=2))
    return f"{ticket} is {status}"


@server.tool()
def page_engineer(message: str) -> str:
    """Wake the engineer on call. For outages only."""
    raise ToolError("no pager is set up")  # a real desk would call its paging service here


if __name__ == "__main__":
    server.run()
