"""Finished runs for tests of one variant, whichever the sweep selected as its best."""

from dataclasses import replace

from backdrop.api import load_run


def load_run_with_default(directory, variant):
    """Return a `FinishedRun` whose methods default to `variant`."""
    run = load_run(directory)
    return replace(run, results=replace(run.results, best=variant))
