"""One module for each benchmark, which judges an episode with the benchmark's own code and none of Mulligan's.

A module has `ENVS`, the `--env` names to check; `tasks(factory)`; and `async official_verdict(task, episode)`.
"""
