"""The repair benchmark: building its items, sampling answers, and scoring them."""
