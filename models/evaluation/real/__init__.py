"""The accuracy of forecasts inside real programs: profiler traces, and whole networks on the virtual GPU."""
