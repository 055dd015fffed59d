from datetime import timedelta

from budgets.models import Account
from scheduling.models import Cluster
from tests.lab import START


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


def test_an_accounts_page_is_empty_for_a_cluster_that_its_quarter_does_not_cover(lab, visitor):
    Cluster.objects.update(retired_at=START - timedelta(days=1))
    assert "It has <strong>no budget</strong> here" in visitor("leader").read(
        f"/accounts/{lab.evals.pk}/", cluster="h100"
    )


def test_the_first_day_of_the_next_quarter_is_not_a_day_of_this_one(lab, visitor):
    charges = f"/accounts/{lab.evals.pk}/charges/"
    answers = [visitor("leader").client.get(charges, {"day": day}) for day in ("2027-03-31", "2027-04-01")]
    assert [each.status_code for each in answers] == [200, 400]
