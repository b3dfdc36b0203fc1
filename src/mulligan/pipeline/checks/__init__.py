"""The checks of `check-env`. Each gives findings: the name of the check, and what is wrong."""
