import pytest

from budgets import accounts, people
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.models import Account


def paths():
    return sorted(Account.objects.values_list("path", flat=True))


def test_renaming_a_programme_renames_the_paths_below_it(lab):
    accounts.change_account(actor=lab.leader, account=lab.language, name="text")
    assert paths() == ["", "text", "text/evals", "text/pretraining", "vision", "vision/detection"]


def test_a_project_moves_with_its_budget(lab):
    lab.set_hours({lab.evals: 100})
    accounts.change_account(actor=lab.leader, account=lab.evals, parent=lab.vision)
    assert lab.pace(lab.vision).budget_gpu_seconds == 100 * 3600
    assert lab.pace(lab.language).budget_gpu_seconds == 0


def test_a_cycle_in_the_tree_is_refused_and_changes_nothing(lab):
    inner = lab.account(lab.language, "inner", is_project=False)
    before = paths()
    for parent in (inner, lab.language):
        with pytest.raises(Refusal, match="cycle"):
            accounts.change_account(actor=lab.leader, account=lab.language, name="other", parent=parent)
    assert paths() == before


@pytest.mark.parametrize(
    ("name", "cause"), [("", "needs a name"), ("a/b", "slash"), ("x" * 61, "at most 60"), ("EVALS", "already has")]
)
def test_a_bad_name_is_refused(lab, name, cause):
    with pytest.raises(Refusal, match=cause):
        lab.account(lab.language, name)


def test_nothing_goes_below_a_project(lab):
    with pytest.raises(Refusal, match="nothing goes below"):
        lab.account(lab.evals, "more")


def test_the_tree_has_a_greatest_depth(lab):
    parent = lab.root
    for level in range(accounts.MAX_DEPTH):
        parent = lab.account(parent, f"level{level}", is_project=False)
    with pytest.raises(Refusal, match="levels deep"):
        lab.account(parent, "more")


def test_a_path_is_found_in_any_case(lab):
    summer = lab.account(lab.vision, "Été")
    assert accounts.find_project(" /Vision / éTÉ/ ") == summer


@pytest.mark.parametrize("typed", ["language/pretrainig", "pretraining"])
def test_a_mistyped_project_suggests_the_near_one(lab, typed):
    with pytest.raises(Refusal, match="Did you mean language/pretraining"):
        accounts.find_project(typed)


def test_roles_are_inherited_downwards_only(lab):
    manager = Access(lab.manager)
    assert [manager.manages(each) for each in (lab.root, lab.language, lab.evals, lab.detection)] == [0, 1, 1, 0]
    assert Access(lab.researcher).projects == [lab.pretraining]


def test_a_manager_cannot_move_a_project_out_of_their_subtree_nor_rename_their_own_account(lab):
    with pytest.raises(Forbidden):
        accounts.change_account(actor=lab.manager, account=lab.evals, parent=lab.vision)
    with pytest.raises(Forbidden):
        accounts.change_account(actor=lab.manager, account=lab.language, name="mine")


def test_only_an_account_without_history_can_be_removed(lab):
    lab.set_hours({lab.evals: 1})
    with pytest.raises(Refusal, match="stays on record"):
        accounts.remove_account(actor=lab.leader, account=lab.evals)
    accounts.remove_account(actor=lab.leader, account=lab.detection)
    assert "language/evals" in paths()
    assert "vision/detection" not in paths()


def test_an_administrator_cannot_lock_themselves_out(lab):
    with pytest.raises(Refusal, match="lock yourself out"):
        people.change_user(actor=lab.admin, user=lab.admin, is_administrator=False)


def test_a_username_is_taken_in_any_case_and_a_weak_password_is_refused(lab):
    with pytest.raises(Refusal, match="is taken"):
        people.create_user(actor=lab.admin, username="LEADER", password="a long test password")
    with pytest.raises(Refusal, match="too short"):
        people.create_user(actor=lab.admin, username="new", password="short")
