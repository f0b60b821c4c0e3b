"""A callback that records the events that it receives."""

from backdrop.protocols.callbacks import SweepCallback


class RecordingCallback(SweepCallback):
    """`events` has a tuple for each call: the event's name, and then its arguments."""

    def __init__(self):
        self.events = []

    def list_arguments(self, event_name):
        return [event[1:] for event in self.events if event[0] == event_name]

    def on_sweep_start(self, sweep):
        self.events.append(("sweep_start", sweep))

    def on_stage_start(self, stage):
        self.events.append(("stage_start", stage))

    def on_stage_progress(self, stage, steps):
        self.events.append(("stage_progress", stage, steps))

    def on_stage_end(self, stage, seconds):
        self.events.append(("stage_end", stage, seconds))

    def on_search_start(self, trial_budgets):
        self.events.append(("search_start", trial_budgets))

    def on_trial_start(self, trial):
        self.events.append(("trial_start", trial))

    def on_epoch_end(self, trial, metrics):
        self.events.append(("epoch_end", trial, metrics))

    def on_trial_end(self, trial):
        self.events.append(("trial_end", trial))

    def on_report_written(self, path):
        self.events.append(("report_written", path))

    def on_sweep_end(self, results):
        self.events.append(("sweep_end", results))

    def on_sweep_error(self, error):
        self.events.append(("sweep_error", error))
