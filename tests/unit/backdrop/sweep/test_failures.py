import pytest

from backdrop.sweep.failures import list_search_warnings, select_usable_studies
from recsys.errors import ConfigError
from tests.support.simulated_search import SimulatedSearch

SIGNAL_FAILURE = "invalid signal: signal boew gave a value that is NaN or infinite"


def run_search_with_failures(directory, failure, *variant_names):
    """Return studies of one trial each, which failed in the named variants."""
    search = SimulatedSearch(directory / "journal", "trials=1")
    for study in search.studies:
        if study.variant.name in variant_names:
            study.fail_trial(study.start_trial(), failure)
    search.run()
    return search.studies


def test_list_search_warnings_names_cause_of_signal_failure(tmp_path):
    studies = run_search_with_failures(tmp_path, SIGNAL_FAILURE, "boew")

    assert list_search_warnings(studies) == [
        f"boew: 1 of 1 trials failed: {SIGNAL_FAILURE}.",
        "boew is left out of the results, since it has no finished trial.",
    ]


def test_select_usable_studies_raises_when_invalid_signals_leave_no_fused_model(tmp_path):
    studies = run_search_with_failures(tmp_path, SIGNAL_FAILURE, "boew", "iegcn")

    with pytest.raises(ConfigError, match=r"every trial of boew failed .*NaN.*fix the signal"):
        select_usable_studies(studies)


def test_select_usable_studies_raises_when_control_of_every_model_failed(tmp_path):
    studies = run_search_with_failures(tmp_path, "diverged: the loss is NaN", "base")

    with pytest.raises(ConfigError, match=r"every trial of base failed .* lower learning rate"):
        select_usable_studies(studies)


def test_search_messages_name_cause_of_model_failure(tmp_path_factory):
    failure = "invalid model: score returned NaN"
    studies = run_search_with_failures(tmp_path_factory.mktemp("run"), failure, "boew")
    assert list_search_warnings(studies)[0] == f"boew: 1 of 1 trials failed: {failure}."

    studies = run_search_with_failures(tmp_path_factory.mktemp("run"), failure, "base")
    with pytest.raises(ConfigError, match="fix the model"):
        select_usable_studies(studies)
