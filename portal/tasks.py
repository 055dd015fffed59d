from celery import shared_task

from portal import retention, tokens


@shared_task
def prune() -> None:
    retention.prune()


@shared_task
def watch_tokens() -> None:
    tokens.revoke_outranking()
    tokens.warn_of_expiry()
