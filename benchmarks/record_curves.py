"""Print the dev curves of a search in the format of `benchmarks.replay`.

python -m benchmarks.record_curves DIR
"""

import json
import sys

from knntune.results.trial_store import open_run

if __name__ == "__main__":
    run = open_run(sys.argv[1])
    for trial in run.trials:
        if trial.role == "search" and trial.state == "complete":
            curve = [round(point[run.metric], 4) for point in trial.curve if run.metric in point]
            row = {"task": run.manifest.name, "hyperparameters": trial.params, "direction": "max"}
            print(json.dumps(row | {"curve": curve}))
