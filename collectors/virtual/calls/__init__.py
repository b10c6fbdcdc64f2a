"""One call of a Python candidate on the virtual GPU, in a process that the kernel confines.

`request` says what to call, and `record` what the call did. `runner` gets from one to the other, by its `cache` or by
the `nursery`, which forks a process for each call, puts it in the `jail`, and holds it to its `limits`. The script
that runs there is `inject.one_call`.
"""
