"""The programs that a session can open in its owner's browser. Each listens on its own host only, behind a token."""

from dataclasses import dataclass


@dataclass(frozen=True)
class App:
    command: tuple[str, ...]
    port_variable: str
    token_variable: str
    path: str


_JUPYTER = ("jupyter", "lab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--ServerApp.port_retries=0")
APPS = {
    "jupyter": App(_JUPYTER, "JUPYTER_PORT", "JUPYTER_TOKEN", "/lab?token={token}"),
    "editor": App(("code-server", "--auth=password", "--bind-addr=127.0.0.1", "."), "PORT", "PASSWORD", "/"),
}
