"""From stored episodes to training examples: the checks, the selection and the exports."""
