"""Answers a user's loop: from the path while that lasts, and then from the model, the tools and the user."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from mulligan.core.contexts import Context, view_of
from mulligan.core.episode import StopReason
from mulligan.core.errors import ContextFullError, ModelError
from mulligan.core.messages import Message, ToolCall, numbered
from mulligan.core.model import Completion, Guidance, Request, Usage
from mulligan.core.record import derive_seed
from mulligan.core.tree import Event, Path, SideCall, View, interrupted
from mulligan.rollout.loop import Agent, Conversation
from mulligan.rollout.own_agent.asks import AgentError, Ask, Line, Returned, SideRequest, TurnRequest, UserRequest
from mulligan.rollout.own_agent.comparing import carries_out, request_key
from mulligan.rollout.own_agent.following import Follower
from mulligan.rollout.own_agent.insertions import Anchor
from mulligan.rollout.session import Session, environment_code

SKIPPED = "Not run: the agent's loop did not make this call."
_MOST_ASKS_IN_A_TURN = 200
_NO_TURN = "no_turn: the agent {} before the model had answered; a request is a turn only if it offers the tools"


@dataclass(frozen=True)
class _Stop:
    reason: StopReason


@dataclass(frozen=True)
class _Proposal:
    """A sampled turn. It enters the path once the loop has shown what it does with it."""

    message: Message
    context: Context
    side_calls: list[SideCall]


@dataclass
class Driver:
    conversation: Conversation
    follower: Follower
    agent: Agent | None
    guidance: str
    restored: Callable[[Path], AbstractAsyncContextManager[Session]]
    _proposal: _Proposal | None = None
    _last_turn: Message | None = None
    _branch_point: Anchor | None = None
    _turns: int = 0
    _asks: int = 0

    @property
    def _session(self) -> Session:
        return self.conversation.session

    async def run(self, line: Line, known_stop: StopReason | None) -> StopReason:
        """With `known_stop` the episode is over already, and the loop only shows what context it gives each turn."""
        while not (known_stop and self.follower.caught_up):
            ask, answer = await line.next()
            self._asks = 0 if isinstance(ask, TurnRequest) else self._asks + 1
            if self._asks > _MOST_ASKS_IN_A_TURN:
                raise AgentError(f"runaway: the agent made {_MOST_ASKS_IN_A_TURN} calls without a turn of the model")
            reply = await self._answer(ask)
            if isinstance(reply, _Stop):
                self.follower.require_collected(at_end=reply.reason != "ended")
                self.follower.require_our_tools()
                return reply.reason
            answer.set_result(reply)
        return known_stop

    async def _answer(self, ask: Ask) -> Completion | str | _Stop:
        match ask:
            case TurnRequest(context):
                return await self._turn(context)
            case SideRequest(context):
                return await self._side_call(context)
            case ToolCall():
                return await self._call(ask)
            case UserRequest():
                return await self._user()
            case Returned(crash):
                return await (self._crashed(crash) if crash else self._returned())

    async def _turn(self, request: Context) -> Completion | _Stop:
        await self._settle(delivered=False)
        if logged := self.follower.turn(request):
            return Completion(logged, "stop", Usage())
        agent, path = self.agent, self._session.path
        if self._session.ended or agent is None or self._turns == agent.max_turns:
            return _Stop("ended" if self._session.ended else "max_turns")
        context, seed = self.follower.insertions.applied(request), derive_seed(self.conversation.seed, len(path))
        self._branch_point = self._branch_point or Anchor.after(context)
        position = self._branch_point.position(context) or len(context.messages)
        advice = Guidance(text=self.guidance, position=position) if self.guidance else None
        try:
            completion = await agent.model.complete(
                Request(context.messages, context.tools, agent.sampling, seed, advice)
            )
        except ContextFullError as error:
            if not self._turns:  # the agent has not yet done anything to fail at
                raise ModelError(str(error)) from error
            return _Stop("context_full")
        self._turns += 1
        self.conversation.usage += completion.usage
        proposal = _Proposal(numbered(completion.message, len(path)), context, self.follower.side_calls)
        self.follower.side_calls = []
        if completion.finish == "length":
            cut = completion.message.model_copy(update={"tool_calls": ()})
            self._session.show(Event(kind="interrupted", author="policy", message=cut, view=self._view(proposal)))
            return _Stop("max_tokens")
        self._proposal, self._last_turn = proposal, proposal.message
        return replace(completion, message=proposal.message)

    async def _side_call(self, request: Context) -> Completion:
        key, made = request_key(request), self.follower.side_calls
        if logged := self.follower.side_reply(request):
            completion = Completion(logged, "stop", Usage())
        elif (agent := self.agent) is None:
            raise AgentError("side_call: the agent asks the model between its turns, and this stage has no model")
        else:
            seed = derive_seed(self.conversation.seed, self.follower.reached, key, [c.request for c in made].count(key))
            model = agent.side_model or agent.model
            completion = await model.complete(Request(request.messages, request.tools, agent.sampling, seed))
            completion = replace(completion, message=numbered(completion.message, 0))
            self.conversation.usage += completion.usage
        made.append(SideCall(request=key, reply=completion.message))
        return completion

    async def _call(self, asked: ToolCall) -> str | _Stop:
        tools, follower = self._session.path[0].tools, self.follower
        effects = {tool.name: tool.effect for tool in tools}
        proposed = self._proposal.message.tool_calls if self._proposal else ()
        if self._proposal and (wanted := next((call for call in proposed if carries_out(asked, call, tools)), None)):
            # The whole turn runs now, in the model's order, so that the order of the loop's threads decides nothing.
            if unasked := [call for call in proposed if call is not wanted and effects.get(call.name) == "external"]:
                raise AgentError(f"external_call: {unasked[0]} would run with its turn, before the agent allowed it")
            await self._execute(self._proposal)
        if (result := follower.result(asked)) is None:
            if effects[asked.name] == "read" and (proposed or follower.reached < len(self._session.path)):
                return await self._peek(asked)
            if not follower.caught_up:
                raise follower.divergence(f"called {asked} by itself, which the history does not hold")
            if proposed:
                await self._settle(delivered=False)
            await self._session.act(Message(role="assistant", tool_calls=(asked,)), "loop")
            follower.advance()
            result = follower.result(asked)
        return _Stop("ended") if result is None or (self._session.ended and follower.caught_up) else result

    async def _peek(self, read: ToolCall) -> str:
        """A read that has no place in the path is run on a copy of the state that the loop has reached."""
        async with self.restored(self._session.path[: self.follower.reached]) as copy:
            await copy.play(read)
            return copy.path[-1].message.content

    async def _user(self) -> str | _Stop:
        await self._settle(delivered=True)
        self._last_turn = None
        follower, session = self.follower, self._session
        follower.require_collected()
        if follower.caught_up:
            if not (session.awaits_user or session.ended):
                raise AgentError(_NO_TURN.format("asked for the user's turn"))
            if stop := await self.conversation.stop_or_hand_back(self.agent):
                return _Stop(stop)
            follower.advance()
        words = follower.words()
        return _Stop("ended") if session.ended and follower.caught_up else words

    async def _crashed(self, crash: str) -> _Stop:
        """A loop that dies of an invalid call shows the model's failure, which must count as one."""
        if not (self._last_turn and (self._last_turn.malformed or any(self._are_invalid(self._last_turn)))):
            raise AgentError(f"crash: the agent raised {crash}")
        await self._settle(delivered=False)
        return _Stop("aborted")

    async def _returned(self) -> _Stop:
        await self._settle(delivered=True)
        session = self._session
        if any(event.author != "loop" and event.message.role == "assistant" for event in self.follower.ahead):
            raise self.follower.divergence("returned, where the model had gone on")
        if session.ended or session.awaits_user:
            return _Stop("ended" if session.ended else "answered")
        if not self._turns:
            raise AgentError(_NO_TURN.format("returned"))
        return _Stop("aborted")

    async def _settle(self, *, delivered: bool) -> None:
        """Log a turn none of whose calls the loop made. `delivered` says whether its words reached the user."""
        if (proposal := self._proposal) is None:
            return
        message = proposal.message
        are_invalid = self._are_invalid(message)  # a framework answers such a call, and nothing would have run
        if all(are_invalid) if are_invalid else delivered or message.malformed:
            await self._execute(proposal)
            return
        turn = Event(kind="action", author="policy", message=message, view=self._view(proposal))
        self._session.path += interrupted(turn, SKIPPED)
        self._proposal = None
        self.follower.advance(1)

    def _are_invalid(self, turn: Message) -> list[bool]:
        with environment_code():
            return [self._session.environment.reject(call) is not None for call in turn.tool_calls]

    async def _execute(self, proposal: _Proposal) -> None:
        self._proposal = None
        await self._session.act(proposal.message, "policy", self._view(proposal))
        self.follower.advance(1)

    def _view(self, proposal: _Proposal) -> View:
        return view_of(proposal.context, self._session.path, proposal.side_calls)
