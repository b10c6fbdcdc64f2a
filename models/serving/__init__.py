"""Forecasts of LLM serving.

A `workload` is a `language_model` and how it is served. `schedule` turns it into forward passes, `operators` lists what
each pass runs, and `passes` has the operator models time those. `overheads` adds the engine and the host, and `totals`
and `intervals` sum the passes up. `forecast` takes these steps in turn, and `fit` fits the `constants` that they use.
"""
