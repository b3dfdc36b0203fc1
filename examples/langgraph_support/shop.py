"""A shop's support agent on LangGraph and PostgreSQL. `python shop.py` talks to it in a terminal."""

import os
from datetime import date

from langchain_core.messages import SystemMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

POLICY = """You are the support agent of a shop. Today is {today}.
Ask for the customer's email address before you look anything up.
Refund an order only when its customer asks for it, and never refund one twice.
When you have acted, say in one sentence what you did."""
MESSAGES_KEPT = 20


class CannotRefund(Exception):
    pass


def find_orders(db, email: str) -> list[dict]:
    """List a customer's orders."""
    rows = db.execute("SELECT id, item, status FROM orders WHERE email = %s ORDER BY id", [email])
    return [{"id": id, "item": item, "status": status} for id, item, status in rows]


def refund(db, order_id: str) -> str:
    """Refund a delivered order in full."""
    change = "UPDATE orders SET status = 'refunded' WHERE id = %s AND status = 'delivered'"
    if not db.execute(change, [order_id]).rowcount:
        raise CannotRefund(f"{order_id} is not a delivered order")
    return f"{order_id} is refunded"


def build_graph(llm, tools):
    def assistant(state: MessagesState):
        recent = trim_messages(state["messages"], token_counter=len, max_tokens=MESSAGES_KEPT, start_on="human")
        prompt = [SystemMessage(POLICY.format(today=date.today())), *(recent or state["messages"])]
        return {"messages": [llm.bind_tools(tools).invoke(prompt)]}

    graph = StateGraph(MessagesState)
    graph.add_node("assistant", assistant)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "assistant")
    graph.add_conditional_edges("assistant", tools_condition)
    graph.add_edge("tools", "assistant")
    return graph.compile(checkpointer=InMemorySaver())


def answer(graph, words: str) -> str:
    state = graph.invoke({"messages": [("user", words)]}, {"configurable": {"thread_id": "chat"}})
    return state["messages"][-1].content


def main():
    import psycopg
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:

        @tool("find_orders", description=find_orders.__doc__)
        def find(email: str):
            return find_orders(db, email)

        @tool("refund", description=refund.__doc__)
        def give_back(order_id: str):
            try:
                return refund(db, order_id)
            except CannotRefund as error:
                return f"Error: {error}"

        graph = build_graph(ChatOpenAI(model=os.environ["MODEL"]), [find, give_back])
        while words := input("> "):
            print(answer(graph, words))


if __name__ == "__main__":
    main()
