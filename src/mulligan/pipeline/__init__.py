"""The commands as Python functions: each stage, and the rounds that `run` makes of them."""
