"""`mulligan bench`."""

from cyclopts import App, Parameter

app = App(
    name="bench",
    help="Build and score a benchmark of perturbed episodes.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
