"""Errors and warnings about failed trials, exhausted time budgets and partial warm starts."""

from collections.abc import Sequence

from backdrop.protocols.executor import MODEL_FAILURE_PREFIX, SIGNAL_FAILURE_PREFIX
from backdrop.sweep.study import VariantStudy
from recsys.errors import ConfigError


def select_usable_studies(studies: Sequence[VariantStudy]) -> list[VariantStudy]:
    """Return the studies that have a scored trial, and whose control, if any, has one too.

    Raises:
        ConfigError: If no model remains, or if an invalid signal leaves no fused model.
    """
    scored_names = {study.variant.name for study in studies if study.get_best_trial()}
    usable_studies = [
        study
        for study in studies
        if study.variant.name in scored_names
        and (study.variant.control is None or study.variant.control in scored_names)
    ]
    model_studies = [study for study in studies if study.variant.role == "model"]
    # Models come first, so that an error names a model rather than a baseline.
    failed_studies = [
        study for study in (*model_studies, *studies) if study.variant.name not in scored_names
    ]
    has_usable_model = any(study in usable_studies for study in model_studies)
    if not usable_studies or (model_studies and not has_usable_model):
        raise _make_failure_error("model", failed_studies[0])
    if _has_fused_variant(studies) and not _has_fused_variant(usable_studies):
        for study in failed_studies:
            if _list_failures(study)[-1].startswith(SIGNAL_FAILURE_PREFIX):
                raise _make_failure_error("fused model", study)
    return usable_studies


def list_search_warnings(studies: Sequence[VariantStudy]) -> list[str]:
    """Return a sentence for the results about each reduced budget, failure and dropped variant."""
    usable_studies = select_usable_studies(studies)
    warnings = []
    if truncated_studies := [study for study in studies if study.budget < study.planned_budget]:
        planned_budget = max(study.planned_budget for study in truncated_studies)
        warnings.append(
            f"The time budget ended the search at {truncated_studies[0].budget:,} of "
            f"{planned_budget:,} trials a variant."
        )
    if cold_names := [study.variant.name for study in studies if study.is_missing_from_warm_start]:
        warnings.append(
            f"warm_start gave no trials for {', '.join(cold_names)}, so the other variants have "
            "had more search."
        )
    for study in studies:
        name = study.variant.name
        failures_by_reason: dict[str, list[str]] = {}
        for failure in _list_failures(study):
            failures_by_reason.setdefault(failure.partition(":")[0], []).append(failure)
        for reason, failures in failures_by_reason.items():
            cause = (
                failures[0] if reason in (SIGNAL_FAILURE_PREFIX, MODEL_FAILURE_PREFIX) else reason
            )
            warnings.append(
                f"{name}: {len(failures):,} of {len(study.trials):,} trials failed: {cause}."
            )
        if study not in usable_studies:
            subject = f"its control, {study.variant.control}," if study.get_best_trial() else "it"
            warnings.append(
                f"{name} is left out of the results, since {subject} has no finished trial."
            )
    return warnings


def _has_fused_variant(studies: Sequence[VariantStudy]) -> bool:
    return any(study.variant.is_fused for study in studies)


def _list_failures(study: VariantStudy) -> list[str]:
    return [trial.user_attrs["failure"] for trial in study.trials if "failure" in trial.user_attrs]


def _make_failure_error(model_category: str, study: VariantStudy) -> ConfigError:
    reason = _list_failures(study)[-1]
    if reason.startswith((SIGNAL_FAILURE_PREFIX, MODEL_FAILURE_PREFIX)):
        part = "signal" if reason.startswith(SIGNAL_FAILURE_PREFIX) else "model"
        advice = f"fix the {part} and use another --out, or run more trials to try other values"
    else:
        remedy = "a lower learning rate" if reason.startswith("diverged") else "more memory"
        advice = f"try {remedy}, with another --out or more trials"
    return ConfigError(
        f"no {model_category} remains to evaluate: every trial of {study.variant.name} failed "
        f"({reason}); {advice}"
    )
