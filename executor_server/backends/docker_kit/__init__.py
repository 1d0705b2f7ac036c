"""The kit is a self-contained Python, added to every image so that the supervisor can run."""
