from pathlib import Path

import shelves
import verifiers
from datasets import Dataset


async def answered(completion: list, **_: object) -> float:
    return float(completion[-1].content == shelves.ANSWER)


def run(prompts: list[str], url: str, folder: Path) -> int:
    environment = verifiers.ToolEnv(
        tools=shelves.TOOLS,
        max_turns=shelves.MAX_TURNS,
        eval_dataset=Dataset.from_dict({"question": prompts}),
        system_prompt=shelves.SYSTEM,
        rubric=verifiers.Rubric([answered]),
    )
    results = environment.evaluate_sync(
        verifiers.ClientConfig(api_base_url=url, api_key_var="UNUSED_KEY"),
        "instant",
        max_concurrent=shelves.CONCURRENCY,
        results_path=folder,
        save_results=True,
    )
    return round(sum(output["reward"] for output in results["outputs"]))


if __name__ == "__main__":
    shelves.main(run)
