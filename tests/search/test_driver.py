"""The driver and the experiments, with the real trial store and the simulated backend."""

import errno
import shutil
from dataclasses import replace

import pytest

from knntune import RunError
from knntune.results.schema import Trial
from knntune.results.selection import select_best_trial
from knntune.results.trial_store import open_run
from knntune.search.experiments.fraction_search import FINALIST_COUNT
from knntune.search.experiments.progress import build_progress, completes_interval
from knntune.trainables.job import Failure, StoreRequest, StoreResult, get_checkpoint_key, get_model_key
from knntune.trainables.storage import Storage
from tests.search.simulation import build_reports


def build_reports_with_checkpoints(job):
    return [replace(report, checkpoint_due=not report.finished) for report in build_reports(job)]


def assert_files_exist(run):
    """Checks the checkpoint of each unfinished trial of `run`, and the model of the best trial."""
    for trial in run.trials:
        if trial.curve and not trial.is_finished:
            assert (run.directory / get_checkpoint_key(trial.number, trial.step)).exists()
    if best_trial := select_best_trial(run, 1.0):
        assert (run.directory / get_model_key(best_trial.number, best_trial.best_step)).exists()


@pytest.mark.parametrize("policy", ["halving-gp", "tpe-asha", "random"])
def test_search_keeps_trial_budget_and_bounds_disk_use(simulation, policy):
    run = simulation.run_search({"budget.trials": 24, "budget.policy": policy})
    assert len(run.trials) == 24 and all(trial.is_finished for trial in run.trials)
    assert all(trial.settings["k"] < trial.settings["subset_size"] for trial in run.trials)
    assert run.trials[0].state == "complete"
    assert any(trial.state == "pruned" for trial in run.trials) == (policy != "random")
    assert all(trial.step > 0 for trial in run.trials), "stopped during the warm-up"
    reruns = [trial for trial in run.trials if trial.role == "rerun"]
    assert reruns and len({(trial.configuration, trial.settings["seed"]) for trial in reruns}) == len(reruns)
    best_trial = select_best_trial(run, 1.0)
    assert best_trial.settings["k"] == max(trial.settings["k"] for trial in run.trials)
    paths = list(run.directory.glob("trials/*/*"))
    assert len(paths) <= FINALIST_COUNT + len(reruns) + 1
    assert all(path.name.startswith("model") for path in paths)
    assert run.directory / get_model_key(best_trial.number, 12) in paths


def test_uninterrupted_trial_writes_one_model_only_if_retained(simulation):
    run = simulation.run_search(
        {"budget.trials": 30, "budget.policy": "random", "budget.confirm": False}, slot_count=1
    )
    expected_numbers = [
        trial.number
        for trial in run.trials
        if sum(earlier.value >= trial.value for earlier in run.trials[: trial.number]) < FINALIST_COUNT
    ]
    assert len(expected_numbers) < 30
    assert simulation.written_keys == [get_model_key(number, 12) for number in expected_numbers]


@pytest.mark.parametrize("get_results", [build_reports, build_reports_with_checkpoints])
def test_trial_store_refers_only_to_stored_files(simulation, get_results):
    def check_after_each_result(driver, backend):
        while backend.deliver_next_result(driver):
            assert len(driver.jobs) <= 3
            assert_files_exist(open_run(simulation.directory))

    simulation.run_search(
        {"budget.trials": 16}, get_results=get_results, slot_count=3, script=check_after_each_result
    )
    assert any("state" in key for key in simulation.written_keys)


def test_trial_is_committed_only_after_write_is_confirmed(simulation):
    def finish_first_trial(driver, backend):
        job = driver.start_next_job()
        *instructions, request = (driver.on_worker_result(0, report) for report in build_reports(job))
        assert set(instructions) == {"continue"} and request == StoreRequest(checkpoint=False, model=True)
        for run in (open_run(simulation.directory), driver.store.committed_run):
            assert (run.trials[0].state, run.trials[0].curve) == ("running", [])
        assert driver.on_worker_result(0, StoreResult(0.0)) == "stop"
        assert open_run(simulation.directory).trials[0].state == "complete"

    simulation.run_search({"budget.trials": 1}, script=finish_first_trial)


def test_lost_worker_rolls_trial_back_to_its_checkpoint(simulation):
    def lose_worker_after_checkpoint(driver, backend):
        first, second, third, *_ = build_reports(driver.start_next_job())
        assert driver.on_worker_result(0, replace(first, checkpoint_due=True)).checkpoint
        assert driver.on_worker_result(0, StoreResult(0.0)) == "continue"
        assert driver.on_worker_result(0, second) == "continue"
        assert driver.on_worker_result(0, replace(third, checkpoint_due=True)).checkpoint
        driver.on_worker_lost(0, "the node stopped during the write")
        assert (driver.run.trials[0].step, driver.run.trials[0].best_step) == (3, 3)

    run = simulation.run_search({"budget.trials": 1, "warmup_steps": 0}, script=lose_worker_after_checkpoint)
    assert [point["step"] for point in run.trials[0].curve] == [3, 6, 9, 12]


def test_checkpoint_interval_does_not_change_results(simulation):
    expected = [(trial.params, trial.state, trial.curve) for trial in simulation.run_search().trials]
    shutil.rmtree(simulation.directory)
    run = simulation.run_search(get_results=build_reports_with_checkpoints)
    assert [(trial.params, trial.state, trial.curve) for trial in run.trials] == expected


def test_experiment_queries_write_nothing(simulation):
    def query_after_each_result(driver, backend):
        while backend.deliver_next_result(driver):
            experiment, before = (
                driver.experiment,
                (driver.run.manifest.serialize(), open_run(simulation.directory)),
            )
            experiment.select_winners()
            experiment.get_trials_to_test(is_training_finished=True)
            experiment.get_trials_to_prune()
            experiment.get_retained_trial_numbers()
            experiment.estimate_remaining_seconds(driver.get_context())
            assert (driver.run.manifest.serialize(), open_run(simulation.directory)) == before

    assert simulation.run_search(script=query_after_each_result).manifest.winners


def test_extension_explores_and_confirms_again(simulation):
    earlier_trials = simulation.run_search({"budget.trials": 10}).trials
    run = simulation.run_search({"budget.trials": 20})
    assert [trial.curve for trial in run.trials[:10]] == [trial.curve for trial in earlier_trials]
    assert {trial.role for trial in run.trials[10:]} == {"search", "rerun"} and len(run.trials) == 20


def test_time_budget_includes_confirmation_and_test_and_can_be_extended(simulation):
    def run_for(seconds):
        return simulation.run_search({"budget.hours": seconds / 3600, "budget.trials": 500})

    run = run_for(600)
    assert 450 < run.elapsed_seconds <= 600 and select_best_trial(run, 1.0).test
    assert any(trial.role == "rerun" for trial in run.trials)
    assert run_for(600).elapsed_seconds <= 600
    extended_run = run_for(1000)
    assert 850 < extended_run.elapsed_seconds <= 1000 and len(extended_run.trials) > len(run.trials)


def test_search_ends_when_space_is_exhausted(simulation):
    run = simulation.run_search({"budget.trials": 50, "budget.confirm": False, "k": 2, "warmup_steps": 0})
    assert len(run.trials) == 4


def test_each_fraction_has_its_own_budget_and_winner(simulation):
    run = simulation.run_search({"data.fraction": [0.5, 1]})
    assert [run.trials[number].fraction for number in run.manifest.winners.values()] == [0.5, 1.0]
    assert sorted(trial.counts["train"] for trial in run.trials) == [40] * 6 + [80] * 6


def test_search_records_failed_trial_and_continues(simulation):
    run = simulation.run_search(
        get_results=lambda job: [Failure("diverged")] if job.trial_number == 1 else build_reports(job)
    )
    assert (run.trials[1].state, run.trials[1].error, len(run.trials)) == ("failed", "diverged", 6)


def test_trial_fails_after_repeated_worker_loss_without_checkpoint(simulation):
    def lose_worker_repeatedly(driver, backend):
        for _ in range(4):
            job = driver.start_next_job()
            assert job.trial_number == 0
            driver.on_worker_result(0, build_reports(job)[0])
            driver.on_worker_lost(0, "killed")

    run = simulation.run_search(slot_count=1, script=lose_worker_repeatedly)
    assert run.trials[0].state == "failed" and run.trials[1].has_score


def test_node_error_stops_run_without_failing_trial(simulation):
    with pytest.raises(RunError, match="No space left"):
        simulation.run_search(
            get_results=lambda job: [Failure("No space left on device", is_node_error=True)]
        )
    assert all(trial.has_score for trial in simulation.run_search().trials)


def test_full_disk_on_driver_is_reported(simulation, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Storage, "open_for_writing", raise_disk_full)
    with pytest.raises(RunError, match="the disk is full"):
        simulation.run_search()


def test_progress_compares_curves_at_equal_steps():
    trial, completed = Trial(0, "search", 1.0, 0, {}, {}, "", {}, 0), []
    scored_points = [{"step": 2 * index, "f": score} for index, score in enumerate([1, 3, 5, 2, 9], 1)]
    for point in [{"step": -2}, {"step": 0}, *scored_points]:
        trial.curve.append(point)
        completed.append(completes_interval(trial, 4))
    assert build_progress(trial, "f", 4).curve == [3, 5]
    assert completed == [False, False, False, True, False, True, False]


def test_driver_logs_job_without_result_once_per_interval(simulation, capsys, caplog):
    def build_slow_reports(job):
        reports = build_reports(job)
        return [replace(reports[0], seconds=500.0), *reports[1:]] if job.trial_number == 1 else reports

    caplog.set_level("INFO", "knntune.search.driver")
    simulation.run_search(
        {"budget.trials": 2, "max_steps": 45, "warmup_steps": 0}, get_results=build_slow_reports
    )
    notices = [line.partition(":")[0] for line in capsys.readouterr().err.splitlines() if "no result" in line]
    assert notices == ["trial 1 has no result after 60 s", "trial 1 has no result after 2 min"]
