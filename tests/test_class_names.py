"""A class name means one thing, so that a search for it finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGES = "portal planning governance scheduling notifications budgets launchers formats tranche"
WITHOUT_DJANGO = {"scheduling/engine/records.py", "launchers/protocol.py", "tranche/records.py"}
"""These describe the server's own things under the server's own names."""


def test_no_two_modules_define_a_public_class_of_the_same_name():
    root, modules = Path(__file__).parents[1], defaultdict(list)
    for path in (path for package in PACKAGES.split() for path in (root / package).rglob("*.py")):
        module = path.relative_to(root).as_posix()
        if module not in WITHOUT_DJANGO and "migrations" not in path.parts:
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    modules[node.name].append(module)
    assert modules["Job"] == ["scheduling/models/jobs.py"]
    assert {name: found for name, found in modules.items() if len(found) > 1} == {}
