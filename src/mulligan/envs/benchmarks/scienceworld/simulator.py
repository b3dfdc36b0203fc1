"""The package's simulator, in a JVM of its own. `ScienceWorldEnv` takes no JVM options, so this starts the jar."""

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from scienceworld.constants import BASEPATH, JAR_PATH

from mulligan.core.errors import EnvError
from mulligan.core.tasks import Task
from mulligan.envs.benchmarks.consoles import Reply
from mulligan.envs.benchmarks.science_text import read_reply

# The simulator walks sets of objects in the order of their identity hashes, which differ from run to run unless fixed.
_DETERMINISTIC = ["-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2"]
_SMALL = ["-Xmx512m", "-XX:ActiveProcessorCount=1", "-XX:TieredStopAtLevel=1"]
_TIMEOUT_SECONDS = 300


class Simulator:
    def __init__(self) -> None:
        try:
            port, token, self.process = launch_gateway(
                classpath=JAR_PATH,
                cwd=BASEPATH,
                javaopts=[*_DETERMINISTIC, *_SMALL],
                die_on_exit=True,  # it ends when its stdin closes, as it does even if this process is killed
                create_new_process_group=True,  # an interrupted notebook cell leaves it usable
                enable_auth=True,  # or any local user could run code through its port
                return_proc=True,
            )
        except (OSError, ValueError) as error:
            raise EnvError("Java did not start; check `java -version` and JAVA_HOME") from error
        self._gateway = JavaGateway(
            gateway_parameters=GatewayParameters(
                port=port, auth_token=token.decode(), read_timeout=_TIMEOUT_SECONDS, enable_memory_management=False
            )
        )
        self._world = self._gateway.jvm.scienceworld.runtime.pythonapi.PythonInterface()

    def load(self, task: Task) -> Reply:
        self._load(task, with_gold=False)
        view = self.move("look around")
        return Reply(f"{self._world.getTaskDescription()}\n\n{view.text}", view.score)

    def move(self, move: str) -> Reply:
        text = self._world.step(move)
        return read_reply(text, round(100 * self._world.getScore()), self._world.getCompleted())

    def gold_moves(self, task: Task) -> list[str]:
        """The simulator's own solution, without the moves that it gets wrong if the game can be won without them."""
        # It keeps the routes that it drew for earlier tasks, which would make this path depend on what ran before.
        path_finder = getattr(getattr(self._gateway.jvm.scienceworld.goldagent, "PathFinder$"), "MODULE$")
        path_finder.precomputedExhaustivePaths().clear()
        self._load(task, with_gold=True)
        played = self._win(task, list(self._world.getGoldActionSequence()))
        if len(sound := [move for move, reply in played if not reply.error]) < len(played):
            played = self._win(task, sound) or played
        return [move for move, _ in played]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._gateway.close()

    def _load(self, task: Task, *, with_gold: bool) -> None:
        simplifications = ""
        self._world.load(task.data["type"], task.data["variation"], simplifications, with_gold)

    def _win(self, task: Task, moves: list[str]) -> list[tuple[str, Reply]]:
        """The moves up to the end of the game, which a gold path can run past. Empty if they do not win."""
        self.load(task)
        played = []
        for move in moves:
            played.append((move, reply := self.move(move)))
            if reply.done:
                return played if reply.score == 1 else []
        return []
