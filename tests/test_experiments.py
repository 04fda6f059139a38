"""How notebooks hand a run to each other."""

import pytest
import reach

import dtkit as dt
from dtkit.show import Experiment
from dtkit.support.errors import Interrupted

SMALL = {"config": {"width": 16, "seed": 1}, "steps": 4}


@pytest.fixture
def trained(toy, tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    experiment = Experiment.of({"dataset": str(toy.save("toy.hdf5")), "unrelated": 1} | SMALL)
    experiment.hand_over(experiment.policy)
    return experiment.policy


def test_a_later_notebook_follows_with_no_parameters(trained, toy):
    following = Experiment.of({"dataset": None}, follow=True)
    assert (following.policy.run, following.policy.config.seed, len(following.data)) == (trained.run, 1, len(toy))


def test_it_follows_a_cell_that_was_edited(trained):
    experiment = Experiment.of({"dataset": "toy.hdf5"})
    experiment.hand_over(dt.train(experiment.data, dt.Config(steps=2, context=3), "edited"))
    assert Experiment.of({}, follow=True).policy.config.context == 3
    assert Experiment.of({"run": trained.run}, follow=True).data.task == "custom"


def test_a_changed_parameter_makes_another_run_and_a_new_dataset_inherits_nothing(trained):
    longer = Experiment.of({"steps": 6}, follow=True).policy
    assert (longer.step, longer.config.width) == (6, 16) and longer.run != trained.run
    assert Experiment.of({"dataset": "can-mixed"}, follow=True) == Experiment("can-mixed")


def test_other_episodes_or_starts_do_not_train_again(trained):
    following = Experiment.of({"seed": 7, "episodes": 9}, follow=True)
    assert (following.policy.run, following.scoring["seed"], following.scoring["episodes"]) == (trained.run, 7, 9)
    assert Experiment(episodes=9).training == Experiment().training


def test_a_forgotten_task_is_named_as_a_notebook_takes_it(tmp_path):
    path = dt.collect(reach.make, reach.operator, 2).save(tmp_path / "reach.hdf5")
    with pytest.raises(dt.DtkitError, match='task = "my_file:make"'):
        assert Experiment(path, budget="tiny").policy


def test_a_report_does_not_follow_the_lab(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("DTKIT_REPORT", str(tmp_path))
    assert Experiment.of({}, follow=True) == Experiment()


def test_a_run_is_never_shown_beside_other_data(trained, toy):
    toy[:9].save("other.hdf5")
    with pytest.raises(dt.DtkitError, match="other data"):
        _ = Experiment.of({"run": trained.run, "dataset": "other.hdf5"}, follow=True).data


def test_an_interruption_is_one_line(toy, tmp_path):
    def interrupt(policy):
        raise KeyboardInterrupt

    with pytest.raises(Interrupted) as stopped:
        dt.train(toy, dt.Config(steps=100), tmp_path, on_log=interrupt)
    assert stopped.value._render_traceback_() == [
        f"Training stopped after step 2 of 100. Run it again to go on from the last checkpoint in {tmp_path}."
    ]


def test_intervals_stay_within_what_can_occur(lift_policy):
    result = dt.evaluate(lift_policy, episodes=2, horizon=5)
    low, high = result.return_interval
    assert result.limits == (0, 500) and 0 <= low < result.mean_return < high
    assert low == 0 or result.returns.std() < result.mean_return / 12
