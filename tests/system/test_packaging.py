"""Tranche as others install it, each time into a new environment outside the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import httpx
from packaging.requirements import Requirement

from tests.installation import Installation, eventually

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sent_to_docker():
    return [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]


def a_wheel(folder):
    """Built from just those files that an image is built from."""
    for name in sent_to_docker():
        (target := folder / "context" / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target)
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, folder / "context")
    shutil.rmtree(folder / "context")
    return next(folder.glob("*.whl"))


def a_git_url(folder):
    """Of the checkout as it would be committed now."""
    git = ["git", f"--git-dir={folder}/tranche.git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "--message=All", cwd=ROOT)
    return f"git+file://{folder}/tranche.git"


def install(source, folder):
    """The dependencies of run.lock, and no others, are linked from here to save their download."""
    venv.create(folder, symlinks=True)
    run(*PIP, "--python", folder / "bin/python", "install", "--no-deps", source)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for needed in map(Requirement, (ROOT / "requirements/run.lock").read_text().splitlines()):
        if not needed.marker or needed.marker.evaluate():
            found = metadata.distribution(needed.name)
            for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                (packages / name).symlink_to(found.locate_file(name))
    run(*PIP, "--python", folder / "bin/python", "check")
    return packages


def test_an_image_is_built_from_every_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"][
        "packages"
    ]
    in_the_checkout = {each.parent.name for each in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks", "examples"}
    assert in_the_checkout == set(packages) <= set(sent_to_docker())


def test_a_wheel_and_a_git_url_each_run_the_demo_with_its_templates_and_static_files(tmp_path, monkeypatch):
    """They run one demo in turn, which the first builds."""
    own = {each.relative_to(ROOT) for each in (ROOT / "portal/static").rglob("*") if each.is_file()}
    own |= {"portal" / each.relative_to(ROOT) for each in (ROOT / "templates").rglob("*") if each.is_file()}
    for make in (a_wheel, a_git_url):
        environment = tmp_path / make.__name__
        packages = install(make(tmp_path), environment)
        assert [each for each in own if not (packages / each).is_file()] == []
        where = run(
            environment / "bin/python", "-c", "import portal, tranche; print(portal, tranche)", cwd=tmp_path, env={}
        )
        assert where.count(str(packages)) == 2
        monkeypatch.setattr("tests.installation.TRANCHE", [environment / "bin/tranche"])
        demo = Installation(tmp_path, {"no_proxy": "*"})
        try:
            _is_a_living_demo(demo.start("demo"))
        finally:
            demo.stop()
        assert "Traceback" not in demo.log.read_text()


def _is_a_living_demo(demo):
    with httpx.Client(base_url=demo.url, follow_redirects=True, trust_env=False, timeout=60) as browser:
        browser.get("/sign-in/")
        form = {"username": "demo-leader", "csrfmiddlewaretoken": browser.cookies["demo_csrftoken"]}
        home = browser.post("/sign-in/demo/", data=form).text
        assert "The lab has used" in home
        files = set(re.findall(r'"(/static/[^"#]+)', home + browser.get("/api/v1/docs").text))
        assert {each.split("/")[2] for each in files} >= {"portal", "django_htmx", "drf_spectacular_sidecar"}
        assert [each for each in files if browser.get(each).status_code != 200] == []

        def newest_job():
            return browser.get("/api/v1/jobs?limit=1").json()["results"][0]["id"]

        first = newest_job()
        eventually(lambda: newest_job() > first, within_s=240)
