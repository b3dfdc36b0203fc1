"""Agent-R: search for good and bad paths, let the actor find its mistake, and execute the revision."""

from mulligan.methods.agent_r.method import AgentR

__all__ = ["AgentR"]
