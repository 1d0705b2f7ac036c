"""The values and base classes that the rest of the agent SDK is built on."""
