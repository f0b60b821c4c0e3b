"""The contract of a `Signal`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from recsys.settings import get_section_types
from recsys.signals import Past, Signal, run_signal
from recsys.signals.snapshots import validate_consistent_shapes, validate_snapshot
from recsys.testing.factories import MemoryStream
from recsys.testing.scenario import Scenario, create_settings

HOURS = (18, 24, 36, 42, 48, 60)


class SignalContract:
    """Tests of the class `signal`, with `settings` by key in place of the defaults."""

    signal: ClassVar[type[Signal]]
    settings: ClassVar[Mapping[str, Any]] = {}

    def test_signal_gives_valid_snapshots(self) -> None:
        scenario = Scenario.generate()
        # The first and the last hour have no posts or purchases nearby.
        steps = scenario.run_signal(self._create_signal(), [-500, *HOURS, 5000])
        snapshots = [validate_snapshot("", output, scenario.shop_data) for _, output in steps]

        validate_consistent_shapes(self.signal.__name__, snapshots)
        for name, columns in self.signal.feature_groups.items():
            snapshots[0].remove_group(name, columns)  # raises for a column that doesn't exist

    def test_signal_is_deterministic_for_seed(self) -> None:
        np.testing.assert_equal(
            self._compute_snapshots(Scenario.generate(), seed=7),
            self._compute_snapshots(Scenario.generate(), seed=7),
            "two runs with the same seed differ",
        )

    def test_signal_does_not_read_future(self) -> None:
        scenario = Scenario.generate()

        np.testing.assert_equal(
            self._compute_snapshots(scenario.replace_future(HOURS[3]))[:4],
            self._compute_snapshots(scenario)[:4],
            "a snapshot depends on posts or purchases from its own hour or later",
        )

    def test_signal_ignores_post_order(self) -> None:
        scenario = Scenario.generate()
        stream = scenario.stream
        reversed_stream = MemoryStream(stream.hours[::-1], stream.bits[::-1], stream.vectors)

        np.testing.assert_equal(
            self._compute_snapshots(replace(scenario, stream=reversed_stream)),
            self._compute_snapshots(scenario),
            "a snapshot depends on the order of posts",
        )

    def test_signal_resumes_from_copied_state(self) -> None:
        scenario = Scenario.generate()
        steps = scenario.run_signal(self._create_signal(), HOURS[:3])
        state = {name: np.array(value) for name, value in steps[-1][0].items()}

        resumed_steps = run_signal(
            self._create_signal(), state, scenario.stream, HOURS[3:], scenario.shop_data
        )

        np.testing.assert_equal(
            [_list_arrays(output) for _, output in resumed_steps],
            self._compute_snapshots(scenario)[3:],
            "a step depends on something other than its state and its `past`",
        )

    def test_signal_step_does_not_modify_state(self) -> None:
        scenario = Scenario.generate()
        signal = self._create_signal()
        ((state, _),) = scenario.run_signal(signal, HOURS[:1])
        expected = deepcopy(state)

        signal.step(state, Past(scenario.stream, HOURS[1], scenario.shop_data, signal.reads))

        np.testing.assert_equal(state, expected, "step modified its input state")

    def test_signal_declares_state(self) -> None:
        if self.signal.stateful:
            return
        scenario = Scenario.generate()

        np.testing.assert_equal(
            self._compute_snapshots(scenario, HOURS[3:], seed=1),
            self._compute_snapshots(scenario)[3:],
            "a snapshot depends on the seed or on earlier steps: set `stateful = True`",
        )

    def _create_signal(self) -> Signal:
        settings = create_settings(get_section_types(self.signal), self.settings)
        return settings.build_component(self.signal)

    def _compute_snapshots(
        self, scenario: Scenario, hours: Sequence[int] = HOURS, seed: int = 0
    ) -> list[list[Any]]:
        steps = scenario.run_signal(self._create_signal(), hours, seed)
        return [_list_arrays(output) for _, output in steps]


def _list_arrays(output: Any) -> list[Any]:
    if isinstance(output, np.ndarray):
        return [output]
    values = [getattr(output, field.name) for field in fields(output)]
    return [value.toarray() if sparse.issparse(value) else value for value in values]
