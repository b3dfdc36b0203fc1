"""Why a candidate is left out of an export, in words."""

REASONS = {
    # Decided before the export.
    "failed": "The verifier did not pass it.",
    "unscored": "It has no score, because a server or the environment broke or the log gave no outcome.",
    "partial": "Its score is good, but below the pass mark.",
    "score_too_low": "It passed, but with a lower score than its method asked for.",
    "unfinished": "It ran into a limit before it ended.",
    "held_out_task": "Its task is held out for evaluation.",
    "mentions_guidance": "Its text refers to private guidance.",
    "quotes_guidance": "Its text repeats private guidance.",
    "value_from_guidance": "It holds a value that only private guidance showed.",
    "value_from_hidden_state": "It holds a value that nothing visible showed.",
    "nothing_to_train": "Every turn after its branch point is a mistake.",
    "passes_doing_nothing": "Stopping at its branch point passes as well, so it repaired nothing.",
    "replay_differs": "A fresh environment did not reproduce it.",
    "needs_its_agent": "The failure came from the user's own loop, and `--agent` was not passed again.",
    "loop_intervened": "The user's own loop made or skipped calls in the pass, so it cannot be perturbed.",
    "labelled_failed": "A label says that it failed, though the verifier passed it.",
    "vetoed": "A label vetoes it, or the episode that it branched from.",
    "not_replayed": "It was imported, and no environment has reproduced it. `--recorded` lets it in.",
    "duplicate": "An earlier candidate has the same messages and trained turns.",
    # The format cannot hold it safely.
    "control_token": "Its text spells a chat control token, which the trainer would read as structure.",
    "placeholder": "Its text holds a placeholder that the trainer would replace, such as an image tag.",
    "roles_do_not_alternate": "It has two assistant turns in a row or a late system message, which the trainer "
    "would skip, merge or mask wrongly.",
    "no_context": "A trained turn has nothing before it to be a prompt.",
    "template_cannot_hold_it": "The model's chat template would drop or change part of a turn, or cannot render it.",
    "too_long": "It is longer than the model's window, and is never cut.",
    # It has no fair preference pair.
    "no_failure_to_pair": "The policy has no failure of its own on the same task.",
    "different_state": "The failures on its task ran in another environment or loop, or under other faults.",
    "different_feedback": "One side had a correction that the other lacked.",
    "not_the_policys_turns": "Some of the turns to compare were planted, or inherited from another episode.",
    "different_context": "No failure shares its history up to an assistant turn.",
    "different_budget": "The failure had other sampling settings, or too few turns to do the same.",
    "guided": "One side was sampled with private guidance. `--guided` lets it in.",
    # A preference pair cannot be cut to one turn.
    "wrong_turn_unknown": "Nothing shows where the rejected episode went wrong. `mulligan diagnose` may find it.",
    "wrong_turn_elsewhere": "The rejected episode did not go wrong at the turn where the two part.",
    "chosen_turn_not_trained": "The chosen episode's turn is context only, so it must not be preferred.",
    "turn_cut_off": "The rejected turn was cut off, and the trainer would score a stop token that it never had.",
    "same_turn": "The two turns are the same once they are rendered.",
}


class Refusal(Exception):
    """A format cannot hold an example safely."""

    def __init__(self, reason: str) -> None:
        super().__init__(REASONS[reason])
        self.reason = reason
