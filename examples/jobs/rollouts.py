"""The roles of a reinforcement-learning run, as stand-ins that only talk: python3 rollouts.py train|serve"""

import os
import socket
import sys
import time

ROUNDS = 3


def serve() -> None:
    """It never ends by itself. The job stops it when the trainer has ended."""
    with socket.create_server(("", int(os.environ["TRANCHE_PORT"]))) as server:
        while True:
            with server.accept()[0] as connection:
                print(connection.recv(100).decode(), flush=True)
                connection.sendall(f"{os.environ['TRANCHE_ROLE']} {os.environ['RANK']}".encode())


def ask(address: str, text: str) -> str:
    """All roles start at the same time, so the other may not be listening yet."""
    host, _, port = address.rpartition(":")
    for _ in range(600):
        try:
            with socket.create_connection((host, int(port))) as connection:
                connection.sendall(text.encode())
                return connection.recv(100).decode()
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(f"{address} does not answer.")


def train() -> None:
    for number in range(1, ROUNDS + 1):
        answers = [ask(each, f"rollout {number}") for each in os.environ["TRANCHE_ADDRESSES_SERVER"].split(",")]
        ask(os.environ["TRANCHE_ADDRESSES_HEAD"], f"round {number} is done")
        print(f"round {number}: rollouts from {' and '.join(answers)}")


if __name__ == "__main__":
    {"train": train, "serve": serve}[sys.argv[1]]()
