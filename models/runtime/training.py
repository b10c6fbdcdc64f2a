"""Fits one family: its constants, then the general residual, then each setting's own, then the intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfscope.core.catalogue import catalogue
from perfscope.core.ops import ELEMENT_BYTES, KINDS
from perfscope.datasets import gpu_of, load, store
from perfscope.models.runtime.cards import Cards, Floats, cards_of
from perfscope.models.runtime.constants import fit_constants
from perfscope.models.runtime.family import Constants, Family, Mask, column
from perfscope.models.runtime.held_out import HeldOut, check
from perfscope.models.runtime.host import timing_masks
from perfscope.models.runtime.inputs import Scaler, features_of, regimes_of, with_sizes
from perfscope.models.runtime.learned import Learned, Measured, Summary
from perfscope.models.runtime.network import Network, mean_output
from perfscope.models.runtime.probes import MadeUp, probe_pairs
from perfscope.models.runtime.residual import Examples, Probes, Recipe, Rows, own_heads, train
from perfscope.models.runtime.settings import Setting, card_likeness, setting_of
from perfscope.models.runtime.trees import Forest, grow

MIN_ROWS = 50
"""A setting with fewer says too little to have a correction of its own."""
_SETTING = ["gpu", "source", "library", "dtype"]
_MAX_ROWS = 30_000
_NARROW = ["fp8", "int8", "fp4"]
_NARROW_WEIGHT = 0.25
"""Of 8-bit and 4-bit types, whose measurements vary more with the software than with the shape."""
_CARD_FOLDS = 4
_EFFORT_FOR_TREES, _ROWS_FOR_TREES = 0.5, 300
_GENERAL = Recipe(hidden=(64, 64), steps=1200, rate=5e-3, decay=0.4, pull=0.05, rise=1.0)
_PARTICULAR = Recipe(hidden=(128, 128, 96), steps=20_000, rate=4e-3, decay=0.03, pull=0.01, rise=0.25)
_SHAPE_NOISE, _CARD_NOISE = 0.1, 0.8


@dataclass(frozen=True)
class _Sample:
    """The rows to learn from, shuffled."""

    rows: pd.DataFrame
    cards: Cards
    settings: list[Setting]
    head: Rows
    """Each row's place in ``settings``."""

    @property
    def libraries(self) -> list[str]:
        return sorted({setting.library for setting in self.settings if setting.library})


def training_pool(family: Family, rows_per_setting: int = _MAX_ROWS) -> pd.DataFrame:
    """The stored measurements that a family may learn from. It is far smaller than all of them."""
    kinds = [tag for tag, kind in KINDS.items() if kind in family.kinds]
    names = [name for name in store.stored_names() if store.read_contents(name).trainable]
    narrow_rows = int(rows_per_setting * _NARROW_WEIGHT)
    wide = [dtype for dtype in ELEMENT_BYTES if dtype not in _NARROW]
    parts = [
        load(names, ops=kinds, dtypes=dtypes, sample=rows)
        for dtypes, rows in ((wide, rows_per_setting), (_NARROW, narrow_rows))
    ]
    return pd.concat([part[family.learns_from(part)] for part in parts], ignore_index=True)


def learn(family: Family, measurements: pd.DataFrame, effort: float) -> Learned | None:
    """``None`` if there are too few rows. The result depends only on the rows and their order."""
    random = np.random.default_rng(0)
    sample = _sample(family, measurements, effort)
    if sample is None:
        return None
    rows, cards, head = sample.rows, sample.cards, sample.head
    weights = _general_weights(sample)
    few = random.choice(len(rows), min(len(rows), 4000), p=weights / weights.sum())
    constants = fit_constants(family, rows.iloc[few], cards.take(few), np.ones(len(few)))

    physics = family.physics(rows, cards, constants)
    features = features_of(rows, cards, physics, sample.libraries)
    made_up = _made_up(family, sample, constants, effort, random)
    scaler = Scaler.fit(features, made_up[0].features[0])
    inputs, measured_s = scaler.scaled(features), column(rows, "time_s")
    host_s = timing_masks(rows)[1] * constants["single_call_s"]
    examples = Examples(inputs, np.zeros_like(head), physics.time_s / measured_s, host_s / measured_s, weights)
    anywhere, nearby = (shapes.probes(scaler) for shapes in made_up)

    fold = _card_folds(sample.settings)[head]
    recipe = replace(
        _GENERAL,
        steps=max(200, int(_GENERAL.steps * min(1, 5 * effort))),
        noise=(_CARD_NOISE - _SHAPE_NOISE) * scaler.starting("card:")
        + _SHAPE_NOISE * (1 - scaler.starting("library:")),
        hidden_at_times=scaler.starting("library:"),
    )
    parts = [weights * (fold != number) for number in range(fold.max() + 1)] if fold.any() else [weights]
    general = [train(replace(examples, weights=part), anywhere, 1, recipe, random) for part in parts]

    checked = (rows.shape_group // 25 % 16 == 0).to_numpy() | (np.arange(len(rows)) < 10)
    particular = _train_particular(sample, examples, nearby, general, ~checked, effort, random)
    size_table = rows[list(family.sizes)].fillna(1)
    forests: dict[int, Forest] = {}
    quirks = np.zeros(len(rows))
    if effort >= _EFFORT_FOR_TREES:
        forests, quirks = _grow_forests(sample, examples, size_table.to_numpy(), general, particular, checked)
    held_out = HeldOut(
        examples, head, fold, checked, quirks, regimes_of(rows, cards, physics), scaler.starting("library:")
    )
    found = check(held_out, sample.settings, general, particular)
    sizes = size_table.groupby(head)
    ranges = (sizes.min().to_numpy().tolist(), sizes.max().to_numpy().tolist())
    summary = Summary(
        constants=constants,
        sources=sorted(rows.source.unique()),
        sizes=family.sizes,
        scaler=scaler,
        libraries=sample.libraries,
        measured=list(map(Measured, sample.settings, *ranges, found.multiples)),
        trust=found.trust,
        seen=found.seen,
        other_library=found.other_library,
        other_card=found.other_card,
    )
    return Learned(summary, particular, general, forests)


def _sample(family: Family, measurements: pd.DataFrame, effort: float) -> _Sample | None:
    # Launched back to back, a short operator shows only its host.
    usable = np.flatnonzero(family.learns_from(measurements) & ~timing_masks(measurements)[0])
    order = np.random.default_rng(0).permutation(usable)
    rows = measurements[_SETTING].iloc[order]
    groups = rows.groupby(_SETTING, dropna=False)
    limit = _MAX_ROWS * effort**1.5 * np.where(rows.dtype.isin(_NARROW), _NARROW_WEIGHT, 1)
    kept = (groups.cumcount() < np.maximum(limit, 8 * MIN_ROWS)) & (groups.gpu.transform("size") >= MIN_ROWS)
    if not kept.any():
        return None
    rows, group = measurements.iloc[order[kept]], groups.ngroup()[kept].to_numpy()
    which, ids = pd.factorize(rows.gpu)
    cards = cards_of(rows, [gpu_of(name) for name in ids], which)
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    of_group = [
        setting_of(cards, row, name if isinstance(name := rows.library.iloc[row], str) else None) for row in first
    ]
    settings = list(dict.fromkeys(of_group))
    return _Sample(rows, cards, settings, np.array([settings.index(setting) for setting in of_group])[group])


def _general_weights(sample: _Sample) -> Floats:
    """Each distinct card counts about once, however many rows, libraries and near twins it has."""
    crowding = card_likeness(sample.settings, sample.settings).sum(axis=1) ** 0.8
    trust = np.where(sample.rows.caveat.isna(), 1, 0.1) * np.where(sample.cards.element_bytes < 2, _NARROW_WEIGHT, 1)
    weights: Floats = trust / (crowding * np.bincount(sample.head))[sample.head]
    return weights


def _card_folds(settings: Sequence[Setting]) -> Rows:
    """Cards are dealt out in order of architecture, so that every fold keeps some of each."""
    cards = sorted({(setting.architecture, setting.build) for setting in settings})
    return np.array([cards.index((setting.architecture, setting.build)) % _CARD_FOLDS for setting in settings])


def _made_up(
    family: Family, sample: _Sample, constants: Constants, effort: float, random: np.random.Generator
) -> tuple[MadeUp, MadeUp]:
    """Shapes on any card of the catalogue, and on the measured cards."""
    count, chance = int(2000 + 40_000 * effort), 1 / np.bincount(sample.head)[sample.head]
    drawn, named = random.choice(len(chance), count, p=chance / chance.sum()), random.random(count) < 0.5
    rows = sample.rows.iloc[drawn]
    pairs = probe_pairs(rows.assign(library=rows.library.where(named, None)), family.sizes, random)
    some = [table.iloc[:40_000] for table in pairs]
    cards = cards_of(some[0], catalogue(), random.integers(len(catalogue()), size=len(some[0])))
    anywhere = MadeUp.of(family, some, cards, constants, sample.libraries, np.zeros(len(some[0]), np.intp))
    return anywhere, MadeUp.of(family, pairs, sample.cards.take(drawn), constants, sample.libraries, sample.head[drawn])


def _train_particular(
    sample: _Sample,
    examples: Examples,
    probes: Probes,
    general: Sequence[Network],
    used: Mask,
    effort: float,
    random: np.random.Generator,
) -> Network:
    device, host = np.exp(mean_output(general, examples.inputs)).T
    weights = used * np.bincount(sample.head)[sample.head] ** -0.3
    left = Examples(examples.inputs, sample.head, examples.device * device, examples.host * host, weights)
    growth = probes.growth + (mean_output(general, probes.doubled) - mean_output(general, probes.inputs))[:, 0]
    steps = max(200, int(min(_PARTICULAR.steps * effort**1.5, min(1000 + len(weights) / 10, 4000) + len(weights) / 60)))
    return train(left, replace(probes, growth=growth), len(sample.settings), replace(_PARTICULAR, steps=steps), random)


def _grow_forests(
    sample: _Sample, examples: Examples, sizes: Floats, general: Sequence[Network], particular: Network, checked: Mask
) -> tuple[dict[int, Forest], Floats]:
    """Trees for what the networks leave in each setting, and what they made of the checked rows before seeing them."""
    device, host = np.exp(mean_output(general, examples.inputs) + own_heads(particular, examples.inputs, sample.head)).T
    left, inputs = -np.log(examples.device * device + examples.host * host), with_sizes(examples.inputs, sizes)
    forests, quirks = {}, np.zeros(len(left))
    for head, setting in enumerate(sample.settings):
        rows = np.flatnonzero(sample.head == head)
        if len(rows) >= _ROWS_FOR_TREES and setting.library and setting.arithmetic[1] >= 2 and checked[rows].any():
            forests[head], quirks[rows[checked[rows]]] = grow(inputs[rows], left[rows], checked[rows])
    return forests, quirks
