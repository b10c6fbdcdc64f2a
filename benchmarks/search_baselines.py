"""Count the measurements that Optuna and Kernel Tuner need, for `perfscope evaluate search` to print.

    python benchmarks/search_baselines.py

It adds the suite's tables that perfscope/surrogate/evaluation/baselines.json lacks. To redo one, delete its line.
"""

import json
from importlib.metadata import version
from pathlib import Path

from perfscope.surrogate.evaluation import baselines
from perfscope.surrogate.evaluation.cases import cases, unseen_cases

path = Path(baselines.__file__).with_name(baselines.RECORDED)
tables = json.loads(path.read_text())["tables"]
every_tuner = dict(baselines.tuners())
# The Triton tables are thin samples of their spaces, in which Kernel Tuner's strategies search very slowly.
for chosen, tuners in ((unseen_cases(), [baselines.TPE]), (cases(), list(every_tuner))):
    for case in chosen:
        if (key := baselines.fingerprint(case.table)) not in tables:
            counts = {name: every_tuner[name](case.table, baselines.SEEDS) for name in tuners}
            tables[key] = {"table": case.name, "counts": counts}
            print(case.name, flush=True)
versions = json.dumps({package: version(package) for package in ("optuna", "kernel_tuner")})
lines = ",\n".join(f'"{key}": {json.dumps(entry)}' for key, entry in tables.items())
path.write_text(f'{{"versions": {versions}, "tables": {{\n{lines}\n}}}}\n')
