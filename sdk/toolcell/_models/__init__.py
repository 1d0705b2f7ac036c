"""The built-in models: OpenAI, Anthropic, and a scripted one for tests."""
