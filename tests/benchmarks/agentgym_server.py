"""A mock of AgentGym's servers on the loopback interface: their routes and fields, around one small game.

Task N is won by taking the key and then opening door N. Opening another door loses.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Game:
    def __init__(self, index=0):
        self.index, self.has_key = index, False
        self.goal = f"Open door {index}."

    def step(self, move):
        """The text, the points out of 100, and whether the game is over. The text is None for a bad move."""
        if move == "take key":
            self.has_key = True
            return "You have the key.", 25, False
        if move.startswith("open ") and self.has_key:
            return "It opens.", 100 if move == f"open {self.index}" else -100, True
        return None, 25 * self.has_key, False


class Gym:
    greeting = "ok"
    routes = ("create", "reset", "step", "close")

    def __init__(self):
        self.games, self.created, self.headers, self.url = {}, 0, [], ""
        self.is_down = False

    def restart(self):
        self.games, self.created = {}, 0

    def create(self):
        self.games[self.created] = Game()
        self.created += 1
        return {"id": self.created - 1}

    def close(self, id):
        return bool(self.games.pop(id))


class TextCraft(Gym):
    greeting = "This is environment TextCraft."

    def reset(self, id, data_idx):
        self.games[id].__init__(data_idx)
        return {"id": id, "observation": self.games[id].goal, "done": False, "reward": 0}

    def step(self, id, action):
        text, points, done = self.games[id].step(action)
        return {"observation": text or f"Could not execute {action}", "reward": int(points == 100), "done": done}


class SciWorld(Gym):
    greeting = "This is environment ScienceWorld."

    def reset(self, id, data_idx):
        self.games[id].__init__(data_idx)
        return {"task_description": self.games[id].goal, "observation": "A hall.", "score": 0, "done": False}

    def step(self, id, action):
        text, points, done = self.games[id].step(action)
        return {
            "observation": text or "No known action matches that input.",
            "reward": 0,
            "score": points,
            "done": done,
        }


class WebShop(Gym):
    routes = ("create", "reset", "step", "available_actions", "instruction_text")

    def create(self):
        return super().create()["id"]

    def reset(self, env_idx, session_id):
        self.games[env_idx].__init__(session_id)
        return [self.games[env_idx].goal, None]

    def available_actions(self, env_idx):
        game = self.games[int(env_idx)]
        return {"has_search_bar": True, "clickables": ["search", *(f"open {n}" for n in range(9) if game.has_key)]}

    def step(self, env_idx, action):
        text, points, done = self.games[env_idx].step(action.partition("[")[2].removesuffix("]"))
        state = f"{text} [SEP] Target [SEP] secret" if done else text or "A page."
        return {"state": state, "reward": max(points, 0) / 100 if done else 0.0, "done": done, "info": None}


@contextmanager
def serve_gym(gym):
    lock = threading.Lock()

    def answer(route, fields):
        if not route:
            return 200, gym.greeting
        if route == "openapi.json":
            return 200, {"paths": {f"/{name}": {} for name in gym.routes}}
        if route not in gym.routes:
            return 404, {"detail": "Not Found"}
        try:
            return 200, getattr(gym, route)(**fields)
        except KeyError as error:
            return (500, "") if isinstance(gym, WebShop) else (200, {"error": f"The id {error} is not valid."})

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if gym.is_down:
                return
            with lock:
                gym.headers.append(self.headers)
                status, reply = answer(url.path[1:], json.loads(body) if body else dict(parse_qsl(url.query)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        gym.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield gym
        finally:
            server.shutdown()
