"""Signing a terminal in and out."""

import os
import socket
import sys
import time
from typing import Annotated
from urllib.parse import urlencode, urlsplit

import typer

from portal.auth.token_secrets import HINT_LENGTH, digest_of, login_code, new_secret
from portal.cli.output import AsJson, Exit, fail, print_aside, print_json, print_text
from portal.cli.remote import Url, errors_in_one_line
from tranche import Client, NotSignedIn, logins
from tranche.connection import checked_url
from tranche.records import Person

WAIT_S = 600


def login(
    url: Annotated[str, typer.Argument(envvar="TRANCHE_URL", help="Default: that of the last login.")] = "",
    with_token: Annotated[bool, typer.Option("--with-token", help="Read a token from standard input.")] = False,
    browser: Annotated[bool, typer.Option(help="Open the link, rather than only print it.")] = True,
    as_json: AsJson = False,
) -> None:
    """Sign this terminal in through the browser, which may be on another machine."""
    with errors_in_one_line():
        url = url.strip() or next(reversed(logins.saved()), logins.LOCAL_URL)
        is_local = urlsplit(url if "://" in url else f"//{url}").hostname in ("127.0.0.1", "localhost", "::1")
        url = checked_url(url if "://" in url else f"{'http' if is_local else 'https'}://{url}")
        if url.startswith("http://") and not is_local:
            print_aside("warning: Without https://, anyone on the way can read your token.")
        token = sys.stdin.readline().strip() if with_token else new_secret()
        if not token:
            fail("Standard input held no token.")
        person = Client(url, token).me() if with_token else _approved(url, token, browser)
        _save(url, token)
    if as_json:
        return print_json({"url": url, "username": person["username"]})
    if os.environ.get("TRANCHE_TOKEN"):
        print_aside("warning: TRANCHE_TOKEN is set, and is used instead until you unset it.")
    return print_text(f"Signed in to {url} as {person['username']}.")


def logout(url: Url = "") -> None:
    """Revoke this terminal's token, and forget it."""
    with errors_in_one_line():
        known = logins.saved()
        url = checked_url(url or next(reversed(known), logins.LOCAL_URL))
        if url not in known:
            fail(f"This terminal is not signed in to {url}.")
        try:
            Client(url, known[url]).call("DELETE", "tokens/current")
        except NotSignedIn:
            print_aside("Its token had ended already.")
        _save(url, None)
    print_text(f"Signed out of {url}.")


def _approved(url: str, secret: str, opens_browser: bool) -> Person:
    client, digest = Client(url, secret), digest_of(secret)
    query = urlencode({"key": digest, "hint": secret[:HINT_LENGTH], "host": socket.gethostname()})
    link, deadline, is_told = f"{url}/tokens/approve/?{query}", time.monotonic() + WAIT_S, False
    while time.monotonic() < deadline:
        try:
            return client.me()
        except NotSignedIn:
            if not is_told:
                is_told = True
                print_aside(f"Open this link, and enter the code {login_code(digest)}:", f"  {link}")
                has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
                if opens_browser and has_screen:
                    typer.launch(link)
            time.sleep(1)
    fail(f"Nobody approved the link within {WAIT_S // 60} minutes.", Exit.NOT_SIGNED_IN)


def _save(url: str, token: str | None) -> None:
    try:
        logins.save(url, token)
    except OSError as error:
        fail(f"Cannot write {logins.path()}: {error.strerror}.")
