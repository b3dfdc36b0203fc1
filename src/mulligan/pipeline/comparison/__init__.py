"""Methods side by side: from one starting model and one collection, under the same caps."""
