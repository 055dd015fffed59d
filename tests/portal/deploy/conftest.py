import os

import pytest


@pytest.fixture(scope="session")
def needs_postgresql():
    if not os.environ.get("DATABASE_URL"):
        pytest.skip("It needs a PostgreSQL server in DATABASE_URL.")
