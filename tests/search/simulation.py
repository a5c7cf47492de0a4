"""Runs real searches and studies on the simulated backend, with synthetic curves."""

from dataclasses import dataclass, field
from pathlib import Path

from knntune.results.trial_store import open_run
from knntune.search import runner
from knntune.search.backends.simulated import SimulatedBackend
from knntune.spaces.loader import load_space
from knntune.trainables.job import Report, get_checkpoint_key, get_model_key

INTERVAL_SECONDS = 10.0
INTERVAL_STEPS = 3


def build_reports(job):
    """Returns a rising curve, which is higher for a larger `k` or `seed`."""
    if job.is_test:
        return [Report(job.step, 1.0, {"precision": 0.5, "recall": 0.5, "f": 0.5}, finished=True)]
    settings, reports = job.settings, []
    for step in range(INTERVAL_STEPS - settings["warmup_steps"], settings["max_steps"] + 1, INTERVAL_STEPS):
        score = (settings["k"] + settings["seed"] / 10) / 20 + step / 1000
        metrics = {"loss": 1.0} | ({"f": score, "evaluation_seconds": INTERVAL_SECONDS} if step > 0 else {})
        is_last = step == settings["max_steps"]
        reports.append(Report(step, INTERVAL_SECONDS, metrics, improved=step > 0, finished=is_last))
    return reports


@dataclass
class Simulation:
    """Invocations on one run `directory`. `written_keys` lists the checkpoints and models, in order."""

    space: object
    directory: Path
    written_keys: list[str] = field(default_factory=list)

    def run_search(self, overrides=None, **backend_options):
        runner.run_search(
            load_space(self.space, overrides), self.directory, self.build_options(**backend_options)
        )
        return open_run(self.directory)

    def run_study(self, overrides, variants=("full",), seed_count=1):
        runner.run_study(
            load_space(self.space, overrides),
            self.directory,
            self.build_options(),
            winning_params={},
            has_fractions=True,
            variants=variants,
            sweep={},
            seed_count=seed_count,
        )
        return open_run(self.directory)

    def build_options(self, get_results=build_reports, slot_count=2, script=None):
        """`script(driver, backend)` runs before the backend's own loop."""
        simulation = self

        class Backend(SimulatedBackend):
            def run_jobs(self, driver, on_tick):
                simulation.driver = driver
                if script:
                    script(driver, self)
                super().run_jobs(driver, on_tick)

        backend = Backend(get_results, slot_count, on_store=self.write_files)
        return runner.ExecutionOptions(create_backend=lambda *arguments: backend)

    def write_files(self, job, request):
        trial = self.driver.run.trials[job.trial_number]
        keys = [get_checkpoint_key(trial.number, trial.step)] * request.checkpoint
        for key in keys + [get_model_key(trial.number, trial.best_step)] * request.model:
            (self.directory / key).mkdir(parents=True)
            self.written_keys.append(key)
