"""From a real checkout to the command's folder, through real git."""

import shutil
import subprocess

import pytest

from launchers.job_code import in_its_code
from launchers.protocol import Work
from tranche import code_in


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def checkout(tmp_path):
    """A subfolder of a clone whose one commit is pushed."""
    git(tmp_path, "init", "--bare", "origin.git")
    git(tmp_path, "clone", "origin.git", "my work")
    (folder := tmp_path / "my work/runs").mkdir()
    commit(folder, "pushed")
    git(folder, "push", "origin", "HEAD")
    return folder


def commit(folder, text):
    (folder / "code").write_text(text)
    git(folder, "add", "code"), git(folder, "commit", "-m", text)


def start(code, tmp_path):
    work = Work(1, 1, 1, 60, True, ["cat", "code"], **code.request)
    command = in_its_code(work, work.command, str(tmp_path / "job-1"))
    return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_job_runs_in_a_shared_folder_and_elsewhere_at_its_commit_even_beside_an_old_clone(checkout, tmp_path):
    (checkout / "code").write_text("edited")
    code = code_in(checkout)
    assert code.warning.startswith("1 file has changes that are not pushed")
    assert start(code, tmp_path).communicate() == ("edited", "")

    commit(checkout, "newer"), git(checkout, "push", "origin", "HEAD")
    shutil.rmtree(checkout.parent)
    git(tmp_path, "clone", "origin.git", "my work")
    for replica in [start(code, tmp_path) for _ in range(3)]:
        output, said = replica.communicate()
        assert (output, f"runs commit {code.request['commit']}, because" in said) == ("pushed", True)
    assert len(list((tmp_path / "job-1").iterdir())) == 2


def test_a_job_whose_code_cannot_be_had_fails_and_says_why(checkout, tmp_path):
    pushed = code_in(checkout)
    commit(checkout, "not pushed")
    unpushed = code_in(checkout)
    assert (pushed.warning, unpushed.warning[:26]) == ("", "This commit is not pushed.")
    shutil.rmtree(checkout.parent), shutil.rmtree(tmp_path / "origin.git")
    for code, cause in [(pushed, "cannot get runs of commit"), (unpushed, "had not been pushed")]:
        replica = start(code, tmp_path)
        assert (cause in replica.communicate()[1], replica.returncode) == (True, 125)


def test_a_login_in_the_remotes_address_is_not_sent_and_a_plain_folder_has_no_commit(checkout, tmp_path):
    git(checkout, "remote", "set-url", "origin", "https://me:token@git.example/a.git")
    assert code_in(checkout).request["repository"] == "https://git.example/a.git"
    assert code_in(tmp_path).request == {"folder": str(tmp_path)}
