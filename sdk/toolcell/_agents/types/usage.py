"""Token usage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TokenUsage:
    """Tokens as the provider counted them, and the number of requests to a model."""

    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.requests + other.requests,
        )


# The key, in `slots`, of a list of (model, usage) for requests outside the run's steps, such as
# summaries. They are in the run's total, but never passed through its interceptors.
EXTRA_USAGE = object()
