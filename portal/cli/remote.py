"""What the commands that talk to a server share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from budgets.errors import Refusal
from portal.cli.output import Exit, fail
from tranche import ApiError, Client, NotSignedIn, Unreachable

COMPLETION_TIMEOUT_S = 2


def completing(names: Callable[[Client], list[str]]) -> Callable[[str], list[str]]:
    """Wrap a shell completion, which offers nothing if the server does not answer."""

    def complete(incomplete: str) -> list[str]:
        try:
            return [name for name in names(Client(timeout_s=COMPLETION_TIMEOUT_S)) if name.startswith(incomplete)]
        except ApiError:
            return []

    return complete


def my_accounts(client: Client) -> list[str]:
    """Those in which the person has a role, and all below them."""
    tops = [role["account"] for role in client.me()["roles"]]
    return [each["account"] for each in client.budgets() if is_below(each["account"], tops)]


def is_below(path: str, tops: list[str]) -> bool:
    return any(not top or f"{path}/".casefold().startswith(f"{top}/".casefold()) for top in tops)


def _my_jobs(client: Client) -> list[str]:
    page = client.call("GET", "jobs", owner=client.me()["username"], limit=30)
    return [str(job["id"]) for job in page["results"]]


jobs_completed, clusters_completed = completing(_my_jobs), completing(Client.clusters)
Url = Annotated[str, typer.Option(envvar="TRANCHE_URL", help="The server. Default: that of the last login.")]
Token = Annotated[str, typer.Option(envvar="TRANCHE_TOKEN", help="An API token. Default: that of your login.")]
JobId = Annotated[int, typer.Argument(metavar="JOB", min=1, max=2**53, autocompletion=jobs_completed)]
Project = Annotated[
    str | None,
    typer.Option(
        "--project", "-p", help="A path such as language/pretraining.", autocompletion=completing(my_accounts)
    ),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option("--cluster", "-c", help="Repeat it for any of several.", autocompletion=clusters_completed),
]


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        fail(error, Exit.UNREACHABLE)
    except NotSignedIn as error:
        fail(f"{error} Run `tranche login URL`, or set TRANCHE_TOKEN.", Exit.NOT_SIGNED_IN)
    except (ApiError, Refusal) as error:
        fail(error)


@contextmanager
def connected(url: str, token: str) -> Iterator[Client]:
    with errors_in_one_line():
        yield Client(url, token)
