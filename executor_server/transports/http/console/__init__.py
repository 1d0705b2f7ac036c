"""The web console: pages over the service, whose scripts use the routes under /v1."""
