from pathlib import Path

import inspect_ai
import shelves
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import ToolDef


def run(prompts: list[str], url: str, folder: Path) -> int:
    task = inspect_ai.Task(
        dataset=[Sample(input=prompt, target=shelves.ANSWER) for prompt in prompts],
        solver=[system_message(shelves.SYSTEM), use_tools([ToolDef(tool) for tool in shelves.TOOLS]), generate()],
        scorer=includes(),
    )
    (log,) = inspect_ai.eval(
        task,
        model=get_model("openai-api/local/instant", base_url=url, api_key="unused", stream=False, memoize=False),
        max_connections=shelves.CONCURRENCY,
        log_dir=str(folder),
        display="none",
        log_realtime=False,
        log_model_api=False,
        ctl_server=False,
    )
    return round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples)


if __name__ == "__main__":
    shelves.main(run)
