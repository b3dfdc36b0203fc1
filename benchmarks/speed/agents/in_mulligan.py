from pathlib import Path

import shelves

import mulligan


def run(prompts: list[str], url: str, folder: Path) -> int:
    class Shelves(mulligan.ToolEnvironment):
        tools = tuple(mulligan.tool(function, effect="read") for function in shelves.TOOLS)

        @classmethod
        def tasks(cls, split: str) -> list[mulligan.Task]:
            return [mulligan.Task(id=prompt, prompt=prompt) for prompt in prompts if split == "train"]

        def system_prompt(self) -> str:
            return shelves.SYSTEM

        def verify(self, answer: str) -> bool:
            return answer == shelves.ANSWER

    limits = {"concurrency": shelves.CONCURRENCY, "max_turns": shelves.MAX_TURNS}
    return mulligan.collect(folder, env=Shelves, model="instant", base_url=url, **limits).passed


if __name__ == "__main__":
    shelves.main(run)
