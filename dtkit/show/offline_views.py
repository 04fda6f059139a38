"""What can be shown and said of a policy that no robot or simulator has tried."""

from IPython.display import display

from dtkit.data.dataset import JOINT_TARGETS
from dtkit.offline import Offline
from dtkit.policy import Policy
from dtkit.records.rewards import Progress
from dtkit.show import markup, records
from dtkit.show.experiment import Experiment
from dtkit.show.figures import lines

STEERS = 1.1  # times the lowest target's motion, from which the highest is said to move more


def offline(result: Offline) -> None:
    """Show the error of each joint, and what each target changes."""
    names = {"error": "Its error", "holding still": "Error of holding still", "ratio": "Ratio"}
    display(markup.table(result.table().rename(columns=names).rename_axis("Joint"), 3))
    display(lines({"Policy": 100 * result.by_target().motion}, "Target", "Planned motion, % of the recorded"))


def offline_findings(result: Offline, policy: Policy, experiment: Experiment) -> None:
    ratios, motions = result.table().ratio.dropna(), result.by_target().motion
    slow, fast = motions.iloc[0], motions.iloc[-1]
    seen = "that training did not see" if result.is_held_out else "that it was trained on, which flatters it"
    steering = "so the slider sets its pace" if fast > STEERS * slow else "so the slider does little to its pace"
    left_out = len(experiment.recorded) - len(experiment.data)
    readings = policy.spec.names(policy.model.problem.observations)
    is_undeclared = set(result.names) <= set(readings) and not policy.model.problem.tracked
    records.findings(
        f"On {result.episodes} episodes {seen}, its plans are nearer to what was done than holding still is on "
        f"{(ratios < 1).sum()} of the {len(ratios)} joints that move. Its offline score is {result.score:.2f} of 1.",
        f"The lowest target plans {slow:.0%} of the recorded motion and the highest {fast:.0%}, {steering}.",
        is_undeclared
        and "Its commands are named like its readings. If they say where those joints should go, set columns to "
        f"{JOINT_TARGETS!r}. The policy can then plan from where the robot is, and slow its plans for a low target.",
        isinstance(policy.rule, Progress)
        and "The recordings have no rewards, so a return measures how quickly an episode got through the task. "
        + f"The {left_out} that are labelled as failures were left out. " * bool(left_out)
        + "Notebook 01 labels successes and failures.",
        lead=f"We trained a program on {len(experiment.data):,} recordings, and have not yet tried it on a robot. "
        "We can compare its plans with the recordings, but only trials can say whether it succeeds.",
        about=experiment,
        policy=policy,
    )
