"""Which launches to replay for counters, decided from a trace of the same program."""

from dataclasses import dataclass

import pandas as pd

from perfscope.collectors.ncu.names import COMMUNICATION, mangled_pattern
from perfscope.core.run import Run
from perfscope.core.tables import LAUNCH_SHAPE

MAX_LAUNCHES = 300
MAX_KERNELS = 20
_TIME_SHARE = 0.99
_LAUNCHES_PER_SHAPE = 2
_SHAPE = [*LAUNCH_SHAPE, "shared_bytes"]


@dataclass(frozen=True, kw_only=True)
class Plan:
    kernels: tuple[str, ...]
    """Traced names, the most time first."""
    left_out: tuple[str, ...]
    """Top kernels with too many launch shapes for the cap."""
    invocations: tuple[int, ...]
    """Which launches to take, counted from 1 for each kernel, or for each kernel and shape if ``per_shape``."""
    per_shape: bool
    only_device: int | None
    """Set when GPUs wait for each other: ncu runs one profiled kernel at a time, which could deadlock two ranks."""

    def filter_options(self) -> list[str]:
        names = "|".join(dict.fromkeys(map(mangled_pattern, self.kernels)))
        invocations = "|".join(map(str, self.invocations))
        # In ncu's per-shape mode --launch-count is per shape too, so there the choice of kernels is the cap.
        limit = ["--filter-mode", "per-launch-config"] if self.per_shape else ["--launch-count", str(MAX_LAUNCHES)]
        kernel_id = f"::regex:^(?!.*({COMMUNICATION}))({names}):^({invocations})$"
        return ["--kernel-name-base", "mangled", "--kernel-id", kernel_id, *limit]


def plan_counters(traced: Run, *, can_count_per_shape: bool) -> Plan | None:
    """``None`` if the trace has no kernel that can be replayed."""
    launches = traced.activities[traced.activities.kind == "kernel"]
    waits = launches.name.str.contains(COMMUNICATION.replace("(", "(?:"), na=False).astype(bool)
    launches, only_device = launches[~waits & launches.name.notna()], None
    if launches.empty:
        return None
    if waits.any() and launches.device.nunique() > 1:
        only_device = int(launches.device.min())
        launches = launches[launches.device == only_device]
    launches = _numbered(launches)
    time_s = launches.groupby("name").time_s.sum().sort_values(ascending=False, kind="stable")
    top = time_s[time_s.cumsum() - time_s <= _TIME_SHARE * time_s.sum()].head(MAX_KERNELS)

    whole = bool(traced.info.windows) and all(window.whole for window in traced.info.windows)
    fitting = _fitting_per_shape(launches, list(top.index), whole) if can_count_per_shape else []
    if fitting and top[fitting].sum() >= 0.8 * top.sum():
        fewest = launches[launches.name.isin(fitting)].groupby(["rank", "name", "shape"]).launches.sum().min()
        return Plan(
            kernels=tuple(fitting),
            left_out=tuple(name for name in top.index if name not in fitting),
            invocations=(2, 3) if fewest > 1 else (1, 3),
            per_shape=True,
            only_device=only_device,
        )
    invocations = _invocations_of_top_shapes(launches[launches.name.isin(top.index)])
    return Plan(
        kernels=tuple(top.index), left_out=(), invocations=invocations, per_shape=False, only_device=only_device
    )


def _numbered(launches: pd.DataFrame) -> pd.DataFrame:
    """In order of time, with a number for each shape and each launch's place among those of its kernel."""
    launches = launches.sort_values("start_ns", kind="stable")
    return pd.DataFrame(
        {
            "name": launches.name.astype(object),
            "rank": launches["rank"],
            "time_s": launches.time_s,
            "launches": launches.launches,
            "shape": launches.groupby(_SHAPE, dropna=False).ngroup(),
            "invocation": launches.groupby(["rank", "name"], observed=True).cumcount() + 1,
        }
    )


def _fitting_per_shape(launches: pd.DataFrame, names: list[str], whole: bool) -> list[str]:
    """The kernels whose shapes are all known and fit the cap. One pattern can match several kernels: all count."""
    patterns = {name: mangled_pattern(name) for name in launches.name.unique()}
    fitting: list[str] = []
    planned = 0
    for name in names:
        if patterns[name] not in map(patterns.get, fitting):
            alike = launches[launches.name.isin([other for other in patterns if patterns[other] == patterns[name]])]
            cost = _LAUNCHES_PER_SHAPE * len(alike.drop_duplicates(["rank", "name", "shape"]))
            if planned + cost > MAX_LAUNCHES or not (whole or _settled(alike)):
                continue
            planned += cost
        fitting.append(name)
    return fitting


def _settled(launches: pd.DataFrame) -> bool:
    """No new shape in the last third of the window. Otherwise the untraced rest may bring any number of them."""
    early = launches.head(max(1, len(launches) * 2 // 3))
    return bool(launches["shape"].isin(early["shape"]).all())


def _invocations_of_top_shapes(launches: pd.DataFrame) -> tuple[int, ...]:
    """Where the costliest shapes came in the trace, past their first launch. ncu takes one list for all kernels.

    The places are counted by name. NVIDIA's manual says that ncu counts each launch shape apart, which `make hardware`
    checks. The list holds 2 wherever there is room, so that such an ncu still takes a launch of every repeated shape.
    """
    shapes = launches.groupby(["name", "shape"])
    by_time = shapes.time_s.sum().sort_values(ascending=False, kind="stable").index
    first_three = shapes.head(3).groupby(["name", "shape"]).invocation
    second = shapes.head(2).groupby(["name", "shape"]).invocation.last().loc[by_time]
    leading = second.groupby(level="name", sort=False).head(1)  # each kernel's top shape comes before any other
    by_shape = [2] if (shapes.size() > 1).any() else []
    wanted = dict.fromkeys(int(n) for n in (*leading, *by_shape, *second, *first_three.last().loc[by_time]))
    room = max(1, MAX_LAUNCHES // len(launches.drop_duplicates(["rank", "name"])))
    return tuple(sorted(list(wanted)[:room]))
