"""Plays the turns of one episode in another, and checks that the same things come back."""

from mulligan.core.messages import Message
from mulligan.core.tree import Event, Path, turn_end
from mulligan.rollout.aliases import Aliases
from mulligan.rollout.session import Session, environment_code


class Retracer:
    def __init__(self, session: Session, ids: Aliases | None = None) -> None:
        self.session = session
        self.ids = Aliases(ids.live.copy() if ids else {})
        """From the random ids of the episode that is retraced to those of this one."""

    async def act(self, message: Message) -> Path:
        """Execute a turn, and give its results."""
        calls = tuple(c.model_copy(update={"arguments": self.ids.to_live(c.arguments)}) for c in message.tool_calls)
        start = len(self.session.path) + 1
        said = message.model_copy(update={"content": self.ids.to_live(message.content), "tool_calls": calls})
        await self.session.act(said, "script")
        return self.session.path[start:]

    async def agrees(self, live: Event, logged: Event) -> bool:
        now, then = live.message.content, logged.message.content
        if (live.error, live.fault) != (logged.error, logged.fault):
            return False
        with environment_code():
            normalize = self.session.environment.normalize
            same = now == then or await normalize(now) == await normalize(then)
        if same:
            self.ids.learn(then, now)
        return same

    async def follow(self, events: Path, *, strictly: bool = True) -> bool:
        """Whether every result was as logged. Strictly, it stops at the first that is not."""
        faithful = True
        for index, event in enumerate(events):
            if event.kind == "result":
                continue
            if self.session.ended or (strictly and not faithful):
                return False
            if event.kind == "action":
                live, logged = await self.act(event.message), events[index + 1 : turn_end(events, index)]
                same = [await self.agrees(*pair) for pair in zip(live, logged, strict=False)]
                faithful = faithful and len(live) == len(logged) and all(same)
            else:
                await self.session.play(event)
        return faithful
