"""Why a request is turned down. The message is written for the person who made it."""


class Refusal(Exception):
    """The request is wrong in itself, and nothing was changed."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Forbidden(Refusal):
    """The request would be fine from someone with another role."""


class Conflict(Refusal):
    """The request was overtaken by events."""


def require_reason(reason: str, prompt: str = "Say why. Everyone can read the reason.") -> None:
    if not reason.strip():
        raise Refusal(prompt, field="reason")
