"""Keeps what the engine read and sampled in one rollout, so that no text is ever encoded again for training."""

from dataclasses import replace

from mulligan.core.model import Completion, Guidance, Model, Request, TokenTrace
from mulligan.core.tokens import TokenExample, rows_of
from mulligan.models.local import LocalModel
from mulligan.training import Rollout


class Policy:
    """The model in training. A job can name it and count its calls before its weights are loaded."""

    local: LocalModel

    def __init__(self, name: str) -> None:
        self.name = name

    async def complete(self, request: Request) -> Completion:
        return await self.local.complete(request)

    async def aclose(self) -> None:
        await self.local.aclose()


class Recorder:
    """The policy, for one rollout. Requests go through `counted`, which leads to it."""

    def __init__(self, policy: LocalModel, counted: Model) -> None:
        self._policy, self._counted = policy, counted
        self._turns: list[tuple[Request, TokenTrace]] = []

    async def complete(self, request: Request) -> Completion:
        completion = await self._counted.complete(request)
        assert completion.tokens and completion.tokens.weights_version == self._policy.engine.weights_version
        self._turns.append((request, completion.tokens))
        return completion

    async def aclose(self) -> None:
        return None

    def rollout(self, reward: float, advice: Guidance | None = None) -> Rollout | str:
        if not self._turns:
            return "the episode was over before the policy had a turn"
        traces = [trace for _, trace in self._turns]
        rows = rows_of((trace.prompt_ids, trace.sampled_ids) for trace in traces)
        logprobs = tuple(logprob for trace in traces for logprob in trace.logprobs)
        return Rollout(rows, logprobs, reward, self._advised(advice) if advice else ())

    def _advised(self, advice: Guidance) -> TokenExample:
        """The turns after the advice, unless it leaves no room for one.

        An earlier turn has a gap of 0 and so a gate of 1/2, which would teach the very mistake that the advice mends.
        """
        rows = rows_of(
            (
                self._policy.renderer.prompt(replace(request, guidance=advice).messages(), request.tools),
                trace.sampled_ids,
            )
            for request, trace in self._turns
            if len(request.history) >= advice.position
        )
        return rows if all(len(row.ids) <= self._policy.engine.context_length for row in rows) else ()
