"""Puts a role's calls under the command's limits, and in the run's ledger."""

from dataclasses import dataclass
from functools import cached_property

from mulligan.core.errors import ModelError
from mulligan.core.model import Completion, Model, Request, Usage
from mulligan.core.record import digest
from mulligan.core.spending import Spent, cost_of
from mulligan.models.counting import guess_tokens, tokens_in
from mulligan.models.meter import Charge, Meter
from mulligan.pipeline.options import AgentOptions
from mulligan.pipeline.roles import Role
from mulligan.store import Store


@dataclass(frozen=True)
class Account:
    """The calls of one piece of work. Until it is settled its replies are kept, so a stop wastes none of them."""

    store: Store
    options: AgentOptions
    stage: str
    work: str
    """A job's id, or the name of a stage that has no job."""

    def metered(self, role: Role, model: Model) -> Model:
        role.require_price(self.options)
        if role.max_requests:
            for address in role.servers:
                self.options.meter.cap(address.server, role.max_requests)
        return _Metered(model, role, self, self.options.meter, self.store.ledger.kept_requests(self.work))

    def settle(self) -> None:
        self.store.ledger.forget_replies(self.work)


@dataclass
class _Metered:
    model: Model
    role: Role
    account: Account
    meter: Meter
    paid_before: set[str]

    async def complete(self, request: Request) -> Completion:
        ledger, work = self.account.store.ledger, self.account.work
        if self.paid_before and (key := self._key(request)) in self.paid_before:
            return ledger.reply(work, key)
        has_limit = self.account.options.has_limit
        prompt = guess_tokens(request.messages(), request.tools) if has_limit else 0
        at_most = Usage(calls=1, prompt_tokens=prompt, sampled_tokens=request.sampling.max_tokens)
        # A fleet takes its slot once it is admitted. In any other order, two roles could wait for each other.
        async with self.meter.admit(self._charge(at_most)), self.meter.slot(self.role.endpoint):
            try:
                reply = await self.model.complete(request)
            except ModelError:
                self._record(Usage(calls=1))
                raise
            usage = _filled_in(request, reply)
            self._record(usage, guessed=usage.tokens != reply.usage.tokens)
        if (self.role.servers or has_limit) and self._can_be_kept(reply):
            ledger.keep_reply(work, self._key(request), reply)
        return reply

    async def aclose(self) -> None:
        """Whoever opened the model closes it."""

    def _can_be_kept(self, reply: Completion) -> bool:
        """Not a user's broken turn, whose episode is tried anew, nor a sample from weights that may be in training."""
        is_whole = reply.finish == "stop" and bool(reply.message.content.strip() or reply.message.tool_calls)
        return (is_whole or self.role.part != "user") and (self.role.is_embedded or reply.tokens is None)

    def _key(self, request: Request) -> str:
        return digest(self._identity, request.messages(), request.tools, request.sampling, request.seed)

    @cached_property
    def _identity(self) -> str:
        return self.role.identity

    def _charge(self, usage: Usage) -> Charge:
        return Charge(usage.calls, usage.tokens, cost_of(usage, self.role.price or (0, 0)))

    def _record(self, usage: Usage, *, guessed: bool = False) -> None:
        role, charge = self.role, self._charge(usage)
        self.meter.used += charge
        whose = {"stage": self.account.stage, "role": role.part, "model": role.name}
        cost = charge.cost if role.price else None
        self.account.store.ledger.add(Spent(**whose, usage=usage, guessed_calls=int(guessed), cost=cost))


def _filled_in(request: Request, reply: Completion) -> Usage:
    """A model that reports no usage must not slip past a limit."""
    sampled = reply.usage.sampled_tokens
    if not sampled:
        written = guess_tokens([reply.message]) + tokens_in(reply.message.reasoning)
        sampled = request.sampling.max_tokens if reply.finish == "length" else written
    prompt = reply.usage.prompt_tokens or guess_tokens(request.messages(), request.tools)
    return Usage(calls=1, prompt_tokens=prompt, sampled_tokens=sampled)
