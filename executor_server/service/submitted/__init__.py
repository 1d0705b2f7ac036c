"""Background calls: submitted now, run at most once, and asked about on any replica."""
