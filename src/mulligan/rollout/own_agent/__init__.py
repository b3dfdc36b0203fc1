"""Runs a user's own agent loop in place of ours.

Their function runs in a thread, and all that it can do reaches us as an ask: a chat request, a tool call, or a request
for the user's turn. A `Follower` answers asks from the path, and a `Driver` extends the path once that is used up.
"""
