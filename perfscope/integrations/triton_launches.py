"""The launches that Triton's autotuner is about to time, compiled for the GPU at hand and not run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Heuristics
from triton.runtime.errors import OutOfResources, PTXASError

from perfscope.core.candidate import Argument, Candidate
from perfscope.core.gpu import Gpu
from perfscope.surrogate.forecaster import Floats, SearchEvidence
from perfscope.surrogate.rules_of_thumb import WARP
from perfscope.surrogate.source import SourceForecaster


class _NotDescribedError(Exception):
    """The launch has a part that the source analysis cannot be told of."""


def forecast_times_s(
    tuner: Any, configs: Sequence[Any], keywords: Mapping[str, Any], gpu: Gpu
) -> tuple[Floats, list[str]]:
    """Each configuration's time, and warnings. Infinity is for one that cannot run, and NaN for one that is not read.

    ``tuner`` is in the midst of a call with these ``keywords``. Triton keeps what is compiled here for the timing.
    """
    times_s = np.full(len(configs), np.nan)
    launches, warnings = {}, []
    for place, config in enumerate(configs):
        try:
            launches[place] = _compiled_launch(tuner, config, keywords)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            times_s[place] = np.inf
        except Exception as error:  # The autotuner meets any fault of the kernel again, and reports it in its own way.
            warnings = [f"Some configurations get no forecast, and are timed: {' '.join(str(error).split())[-200:]}"]
    if launches:
        candidates, places = list(launches.values()), np.array(list(launches))
        opinions = SourceForecaster().forecast(candidates, SearchEvidence(gpu, "time", candidates[0]))
        times_s[places] = np.exp(opinions.log_cost)
        times_s[places[list(opinions.infeasible)]] = np.inf
        warnings += opinions.warnings
    return times_s, warnings


def _compiled_launch(tuner: Any, config: Any, keywords: Mapping[str, Any]) -> Candidate:
    keywords = {**keywords, **config.all_kwargs(), "warmup": True}
    if config.pre_hook:
        config.pre_hook({**tuner.nargs, **keywords})
    kernel = tuner.fn.run(*tuner.nargs.values(), **keywords)
    if kernel.metadata.num_ctas > 1:
        raise _NotDescribedError("num_ctas is over 1.")
    arguments = _bound_arguments(tuner.fn, {**tuner.nargs, **keywords})
    grid = keywords["grid"](arguments) if callable(keywords["grid"]) else keywords["grid"]
    return Candidate(
        id=str(config),
        source=kernel.asm["ptx"],
        language="ptx",
        grid=tuple(map(int, grid)),
        block=(WARP * kernel.metadata.num_warps,),
        shared_bytes=kernel.metadata.shared,
        args=tuple(_passed(tuple(kernel.src.signature.values()), tuple(arguments.values()))),
    )


def _bound_arguments(function: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The kernel's arguments in order, with the defaults and with what ``triton.heuristics`` adds."""
    while not isinstance(function, triton.JITFunction):
        if isinstance(function, Heuristics):
            for name, heuristic in function.values.items():
                given[name] = heuristic(given)
        function = function.fn
    return {parameter.name: given.get(parameter.name, parameter.default) for parameter in function.params}


def _passed(kinds: Sequence[Any], values: Sequence[Any]) -> Iterator[Argument]:
    """What the compiled kernel is passed, given Triton's name for each argument's type."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _passed(kind, value)
        elif kind.startswith("*"):
            yield "ptr"
        elif kind == "constexpr":
            continue
        elif isinstance(value, int | float):
            yield int(value) if isinstance(value, int) else value
        else:
            raise _NotDescribedError(f"an argument is a {type(value).__name__}.")
