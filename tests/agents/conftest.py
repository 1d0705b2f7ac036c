from vendors import private_environment  # noqa: F401
