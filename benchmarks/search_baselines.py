"""Count again the measurements that Optuna and Kernel Tuner need, for `perfscope evaluate search` to print.

python benchmarks/search_baselines.py TABLE... > perfscope/surrogate/evaluation/baselines.json
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from perfscope.surrogate.evaluation.baselines import SEEDS, fingerprint, tuners
from perfscope.surrogate.history import read_table
from perfscope.surrogate.replay import is_flat

lines = []
for path in map(Path, sys.argv[1:]):
    if not is_flat(table := read_table(path)):
        counts = {name: run(table, SEEDS) for name, run in tuners()}
        lines.append(f'"{fingerprint(table)}": {json.dumps({"table": path.name.partition(".")[0], "counts": counts})}')
        print(lines[-1], file=sys.stderr)
versions = json.dumps({package: version(package) for package in ("optuna", "kernel_tuner")})
print(f'{{"versions": {versions}, "tables": {{', ",\n".join(lines), "}}", sep="\n")
