class NotDelivered(Exception):
    """It is certain that the message has not been taken."""

    def __init__(self, cause: str, *, may_retry: bool = True, retry_after_s: int = 0) -> None:
        super().__init__(cause)
        self.may_retry, self.retry_after_s = may_retry, retry_after_s


class Unconfirmed(Exception):
    """The message has left, and no answer has come. Sending it again could repeat it."""
