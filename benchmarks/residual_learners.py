"""Compares learners for the matmul residual, on inner folds: no test shape is read.

Each gets the same physics, features and rows. Needs the public measurements, and torch.

    python benchmarks/residual_learners.py
"""

import time

import numpy as np
import pandas as pd
import torch
import xgboost
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from perfscope import datasets
from perfscope.datasets import splits
from perfscope.models.runtime.cards import cards_of
from perfscope.models.runtime.constants import fit_constants
from perfscope.models.runtime.families.matmul import MatmulFamily
from perfscope.models.runtime.inputs import Scaler, features_of

UNSEEN = [["a100-sxm4-80gb", "b300"], ["l40s", "h200-sxm", "gb200"], ["rtx-pro-6000-server", "h100-sxm", "b200"]]


def boosted(inputs, targets):
    options = {"objective": "reg:pseudohubererror", "huber_slope": 0.06, "base_score": 0, "max_delta_step": 0.3}
    options |= {"max_depth": 10, "eta": 0.09, "lambda": 4, "colsample_bynode": 0.25, "nthread": 1}
    return xgboost.train(options, xgboost.DMatrix(inputs, targets), 100).inplace_predict


def histograms(inputs, targets):
    return HistGradientBoostingRegressor(max_iter=200, max_leaf_nodes=63, random_state=0).fit(inputs, targets).predict


def extra_trees(inputs, targets):
    return ExtraTreesRegressor(40, min_samples_leaf=3, max_features=0.3, random_state=0).fit(inputs, targets).predict


def network(inputs, targets, steps=1500):
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(inputs.shape[1], 64), relu(), linear(64, 64), relu(), linear(64, 1))
    optimiser = torch.optim.AdamW(model.parameters(), 5e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    rows, wanted = torch.tensor(inputs), torch.tensor(targets, dtype=torch.float32)
    for batch in torch.randint(len(rows), (steps, 256)):
        optimiser.zero_grad()
        torch.nn.functional.smooth_l1_loss(model(rows[batch])[:, 0], wanted[batch], beta=0.03).backward()
        optimiser.step()
        schedule.step()
    return lambda unseen: model(torch.tensor(unseen))[:, 0].detach().numpy()


LEARNERS = {
    "physics alone": lambda inputs, targets: lambda unseen: np.zeros(len(unseen)),
    "XGBoost": boosted,
    "scikit-learn boosting": histograms,
    "scikit-learn extra trees": extra_trees,
    "torch network": network,
}


def main():
    torch.set_num_threads(1)
    rows = splits.sample_per_gpu(splits.training_rows(splits.benchmark_rows("gemm")), 3000).reset_index(drop=True)
    doubled = rows.assign(
        m=2 * rows.m, flops=2 * rows.flops, dram_bytes=rows.dram_bytes + 2 * rows.m * (rows.n + rows.k)
    )
    which, ids = pd.factorize(rows.gpu)
    family, cards = MatmulFamily(), cards_of(rows, [datasets.gpu_of(name) for name in ids], which)
    held_shape, records = splits.inner_fold(rows, 5) == 0, []
    for gpus in [[], *UNSEEN]:
        held_gpu = rows.gpu.isin(gpus).to_numpy()
        train, test = np.flatnonzero(~held_shape & ~held_gpu), held_shape & (held_gpu if gpus else True)
        constants = fit_constants(family, rows.iloc[train[::8]], cards.take(train[::8]), np.ones(len(train[::8])))
        physics = [family.physics(table, cards, constants) for table in (rows, doubled)]
        features = [features_of(table, cards, found, []) for table, found in zip((rows, doubled), physics, strict=True)]
        inputs, doubled_inputs = map(Scaler.fit(*features).scaled, features)
        targets = np.log(rows.time_s.to_numpy() / physics[0].time_s)
        growth = np.log(physics[1].time_s / physics[0].time_s)[test]
        for name, learner in LEARNERS.items():
            predict, start = learner(inputs[train], targets[train]), time.process_time()
            factors, seconds = predict(inputs[test]), time.process_time() - start
            record = {
                "unseen GPU %" if gpus else "unseen shape %": 100 * np.abs(np.exp(factors - targets[test]) - 1).mean(),
                "doublings 5% shorter, %": 100 * (growth + predict(doubled_inputs[test]) - factors < -0.05).mean(),
                "us a row": 1e6 * seconds / len(factors),
            }
            records.append({"learner": name, **record})
    print(pd.DataFrame(records).groupby("learner", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
