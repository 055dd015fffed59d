import pytest

pytest.register_assert_rewrite("tests.random_use.auditor", "tests.random_use.launcher")
