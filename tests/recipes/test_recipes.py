"""The recipes that need no PyTorch. Those of one launcher run side by side, and are preempted together."""

from tests.installation import eventually
from tests.recipes.proof import Run, Stage

TRAIN, NO_HANDLER = "python3 train.py --steps 200", "python3 no_handler.py"
RESUMED = Run(["preempted", "completed"], is_same_result=True, repeated_steps=0)


def test_on_a_plain_host_only_a_script_without_a_handler_repeats_steps(rig, tmp_path):
    stage = Stage(rig, tmp_path).on_plain_host()
    stage.submit("array", TRAIN, copies=2)
    stage.submit("no-handler", NO_HANDLER)
    stage.until_under_way()
    rig.submit(name="urgent", priority=10, gpus_per_replica=4, command=["true"])
    stage.finish_after("urgent")

    assert stage.runs("array", stage.undisturbed_result(TRAIN)) == [RESUMED] * 2
    [restarted] = stage.runs("no-handler", stage.undisturbed_result(NO_HANDLER))
    assert (restarted.outcomes, restarted.is_same_result) == (RESUMED.outcomes, True)
    assert restarted.repeated_steps >= 7


def test_on_slurm_a_chain_an_array_and_submitit_resume_and_a_script_that_says_nothing_is_left_alone(slurm, rig):
    stage = Stage(rig, slurm.work).on_slurm(slurm)
    stage.type_in("chain", "sh chain.sh", SBATCH_CONSTRAINT="old")
    stage.type_in("array", "sbatch array.sbatch", ["task-0", "task-1"], SBATCH_CONSTRAINT="old")
    stage.type_in("submitit", "python3 with_submitit.py", SBATCH_CONSTRAINT="old")
    stage.type_in("no-handler", "sbatch no_handler.sbatch", SBATCH_CONSTRAINT="new")
    stage.until_under_way()
    # The first wants the node of the script that says nothing, and has to wait.
    for node in ("new", "old"):
        slurm.sbatch(f"-Jurgent-{node}", f"-C{node}", "--gres=gpu:4", "-t5", "--comment=tranche:priority=10", script="")
    stage.finish_after("urgent-old")

    trained, plain = stage.undisturbed_result(TRAIN), stage.undisturbed_result(NO_HANDLER)
    assert stage.runs("no-handler", plain) == [Run(["completed"], is_same_result=True, repeated_steps=0)]
    assert stage.runs("array", trained) + stage.runs("chain", trained) == [RESUMED] * 3
    published = slurm.work / "chain/published.txt"
    assert eventually(lambda: published.exists() and published.read_text()) == trained
    # submitit saves in its signal handler, so the step under way may have been logged already.
    [pickled] = stage.runs(
        "submitit", stage.undisturbed_result("python3 -c 'from with_submitit import *; Training()()'")
    )
    assert (pickled.outcomes, pickled.is_same_result, pickled.repeated_steps <= 1) == (RESUMED.outcomes, True, True)
