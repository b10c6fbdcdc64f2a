"""Refit some families of operators into the shipped weights, quickly, after a change to their physics.

    python benchmarks/refit_family.py matmul conv2d [--effort 0.1]

A release's weights come from `perfscope train -o models/weights`, which takes every row.
"""

import argparse

from perfscope.models.runtime.families.registry import FAMILIES
from perfscope.models.runtime.model import SHIPPED, RuntimeModel
from perfscope.models.runtime.training import training_pool

ROWS_PER_SETTING = 1500


def main() -> None:
    families = {family.name: family for family in FAMILIES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="+", choices=families)
    parser.add_argument("--effort", type=float, default=0.1)
    options = parser.parse_args()
    for name in options.families:
        model = RuntimeModel.fit(training_pool(families[name], ROWS_PER_SETTING), effort=options.effort)
        model.save(SHIPPED)
        for constant, value in model.fitted[name].constants.items():
            print(f"{name:12}{constant:32}{value:.4g}")


if __name__ == "__main__":
    main()
