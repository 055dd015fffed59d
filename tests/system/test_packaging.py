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

ROOT = Path(__file__).parents[2]
BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
PACKAGES = BUILD["targets"]["wheel"]["packages"]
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
    in_the_checkout = {each.parent.name for each in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks", "examples"}
    assert in_the_checkout == set(PACKAGES) <= set(sent_to_docker())


def installed_whole(source, folder):
    """Returns its `tranche` command, once every file of every package is seen to be there."""
    packages = install(source, folder)
    own = run("git", "ls-files", "templates", *PACKAGES, cwd=ROOT).splitlines()
    assert [each for each in own if not (packages / re.sub("^templates/", "portal/templates/", each)).is_file()] == []
    where = run(folder / "bin/python", "-c", "import portal, tranche; print(portal, tranche)", cwd=folder, env={})
    assert where.count(str(packages)) == 2
    return folder / "bin/tranche"


def test_a_git_url_installs_all_of_it(tmp_path):
    assert run(installed_whole(a_git_url(tmp_path), tmp_path / "venv"), "--version").startswith("tranche ")


def test_a_wheel_serves_its_templates_and_static_files(tmp_path, machine, monkeypatch):
    monkeypatch.setattr("tests.installation.TRANCHE", [installed_whole(a_wheel(tmp_path), tmp_path / "venv")])
    machine.environment.pop("PYTHONPATH", None)
    with httpx.Client(base_url=machine.start().url, follow_redirects=True, trust_env=False, timeout=60) as browser:
        pages = browser.get(machine.setup_url).text + browser.get("/api/v1/docs").text
        files = set(re.findall(r'"(/static/[^"#]+)', pages))
        assert {each.split("/")[2] for each in files} >= {"portal", "django_htmx"}
        files.add("/static/drf_spectacular_sidecar/swagger-ui-dist/swagger-ui.css")
        assert [each for each in files if browser.get(each).status_code != 200] == []
    assert "Traceback" not in machine.log.read_text()
