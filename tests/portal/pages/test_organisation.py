from budgets.models import Account, User
from portal.auth.tokens import find_token
from tests.lab import PASSWORD


def test_a_leader_adds_moves_renames_and_removes_accounts(lab, visitor):
    leader = visitor("leader")
    assert "Added vision/video" in leader.edit(f"/accounts/new/?below={lab.vision.pk}", name="video")
    assert "already has an account named" in leader.edit("/accounts/new/", name="Video", parent=lab.vision.pk)
    video = Account.objects.get(name="video").pk
    assert "Saved language/speech" in leader.edit(f"/accounts/{video}/edit/", name="speech", parent=lab.language.pk)
    assert "Removed language/speech" in leader.send(f"/accounts/{video}/remove/")
    assert "Saved Our Lab" in leader.edit(f"/accounts/{lab.root.pk}/edit/", name="Our Lab", spent_policy="stop")


def test_a_cycle_in_the_tree_is_refused_and_changes_nothing(lab, visitor):
    below = lab.account(lab.language, "research", is_project=False)
    page = visitor("leader").edit(f"/accounts/{lab.language.pk}/edit/", name="renamed", parent=below.pk)
    assert "would make a cycle in the tree" in page
    assert not Account.objects.filter(name="renamed").exists()


def test_a_manager_gives_and_takes_roles(lab, visitor):
    manager, people = visitor("manager"), f"/accounts/{lab.evals.pk}/people/"
    assert "Nobody has the username" in manager.send(people, username="nobody", kind="member")
    manager.send(people, username="Outsider", kind="member")
    assert "language/evals" in visitor("outsider").read("/jobs/new/")
    manager.send(f"{people}{lab.outsider.pk}/remove/")
    assert "language/evals" not in visitor("outsider").read("/jobs/new/")


def test_a_new_person_signs_in_until_they_are_deactivated(lab, visitor):
    admin, newcomer = visitor("admin"), visitor("anonymous")
    admin.send("/people/new/", username="new", password=PASSWORD, account=lab.evals.pk)
    assert "do not match" in newcomer.send("/sign-in/", username="new", password="wrong")
    assert "language/evals" in newcomer.send("/sign-in/", username="new", password=PASSWORD)
    admin.send(f"/people/{User.objects.get(username='new').pk}/deactivate/")
    assert newcomer.client.get("/").status_code == 302


def test_a_token_is_shown_once_and_works_until_it_is_revoked(lab, visitor):
    researcher = visitor("researcher")
    secret = researcher.send("/tokens/", name="laptop").partition("TRANCHE_TOKEN=")[2].split()[0]
    assert secret not in researcher.read("/tokens/")
    researcher.send(f"/tokens/{find_token(secret).pk}/revoke/")
    assert find_token(secret) is None
