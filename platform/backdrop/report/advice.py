"""What to serve and what to improve in a finished run, each with the command that does it."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backdrop.config.formatting import (
    add_location_suffix,
    format_command,
    format_count,
    format_plugin_options,
)
from backdrop.config.overrides import format_override
from backdrop.config.search_space import MAX_TRIALS
from backdrop.report.leaderboard import (
    get_seed_count,
    has_too_few_seeds,
    list_missing_samples,
    select_validation_leader,
)
from backdrop.report.summary import filter_by_verdict, format_lift
from backdrop.runs.result_schema import Results, VariantResult
from backdrop.runs.run_spec import (
    format_extend_command,
    list_plugin_modules,
    select_plugin_fingerprints,
)
from recsys.evaluation.intervals import MIN_INTERVAL_DAYS
from recsys.evaluation.verdicts import MIN_SEED_COUNT

# The bounds of the settings, which a suggested value must respect.
MAX_EPOCHS = 1000
# results.json stores the search's warnings only as sentences.
_TIME_BUDGET_PREFIX = "The time budget ended the search"
_FAILED_TRIALS_PATTERN = re.compile(r"(?P<variant>\S+): (?P<count>[\d,]+) of [\d,]+ trials failed")


@dataclass(frozen=True)
class Advice:
    """A sentence, and the shell command that acts on it or None if it needs no action."""

    text: str
    command: str | None = None


def list_serving_advice(results: Results, location: str | Path) -> list[Advice]:
    """Return what to deploy from the run at `location`."""
    objective = results.objective
    best = results[results.best]

    def advise_serving(text: str, variant: VariantResult) -> Advice:
        options = [] if variant is best else ["--variant", variant.name]
        options += list_plugin_options(results, variant)
        return Advice(text, format_command("serve", location, *options))

    advice = []
    uses_stream = bool(results.best_single_variant.control)
    # An ensemble that is not served adds nothing to its first member.
    alternatives = [best, *results.searched_variants]
    competitor = select_validation_leader(alternatives, objective)
    if competitor and competitor.validation[objective] > best.validation[objective]:
        stream_note = ", which needs no stream" if uses_stream and not competitor.control else ""
        text = (
            f"The lead on validation data goes to {competitor.name}{stream_note}: "
            f"{competitor.validation[objective]:.4f} against {best.validation[objective]:.4f} for "
            f"{best.name} (on test data, {competitor.test[objective]:.4f} against "
            f"{best.test[objective]:.4f}).{_describe_validation_lead(results, competitor.name)} "
            f"To serve {competitor.name}:"
        )
        advice.append(advise_serving(text, competitor))
    if not best.control:
        advice.append(advise_serving(f"To serve {best.name}:", best))
    fused = best if best.control else select_validation_leader(results.fused_variants, objective)
    if fused:
        is_tested = fused.verdict and not list_missing_samples(results)
        verdict = f" (verdict: {fused.verdict})" if is_tested else ""
        action = "To serve it" if fused is best else "To serve it instead"
        text = f"The best fused model on validation data is {fused.name}{verdict}. {action}:"
        advice.append(advise_serving(text, fused))
    helping = filter_by_verdict(results, "helps")
    if fused not in helping and (variant := select_validation_leader(helping, objective)):
        text = f"To serve {variant.name}, which the stream does help:"
        advice.append(advise_serving(text, variant))
    leader = max(alternatives, key=lambda variant: variant.test[objective])
    if uses_stream != bool(leader.control) and leader not in (best, competitor):
        text = f"On test data {leader.name} is ahead, but choices use validation data only."
        advice.append(Advice(text))
    return advice


def list_plugin_options(results: Results, variant: VariantResult) -> list[str]:
    """Return the `--plugin` arguments with which a command can load `variant`."""
    if not select_plugin_fingerprints(results.record["data"], variant.component_variants):
        return []
    return format_plugin_options(list_plugin_modules(results.record))


def list_warnings(results: Results, location: str | Path) -> list[Advice]:
    """Return the warnings about the data, the search and the budget of the run at `location`."""
    return [
        *(_advise_on_warning(warning, results, location) for warning in results.cautions),
        *_advise_on_seeds(results, location),
        *_advise_on_placebos(results, location),
        *_advise_on_epochs(results, location),
        *_advise_on_ablations(results, location),
    ]


def format_repeat_command(results: Results, location: str | Path) -> str:
    """Return the command that runs the whole sweep again, beside the run at `location`."""
    new_location = add_location_suffix(location, "repeat")
    return f"{results.record['command']} --out {shlex.quote(new_location)}"


def _describe_validation_lead(results: Results, name: str) -> str:
    """Return why the lead of the variant `name` didn't select it, with a leading space, or ""."""
    selection = results.selection
    if selection is None or name not in selection.leads:
        return ""
    lead = selection.leads[name]
    subject = f" Its lead over {selection.fused}"
    if lead.low is None:
        return f"{subject} has no interval, which needs {MIN_INTERVAL_DAYS} validation days."
    return f"{subject} is within noise: {format_lift(lead)}."


def _advise_on_warning(warning: str, results: Results, location: str | Path) -> Advice:
    settings = results.record["settings"]
    if warning.startswith(_TIME_BUDGET_PREFIX):
        command = format_extend_command(location, results.record, "time_budget=null")
        return Advice(f"{warning} To run the rest:", command)
    failure = _FAILED_TRIALS_PATTERN.match(warning)
    if failure and not _is_search_exhausted(results, failure["variant"]):
        trial_count = min(settings["trials"] + int(failure["count"].replace(",", "")), MAX_TRIALS)
        overrides = [f"trials={trial_count}"]
        if settings.get("time_budget") is not None:
            overrides.append("time_budget=null")
        text = f"{warning} To try as many other settings:"
        return Advice(text, format_extend_command(location, results.record, *overrides))
    return Advice(warning)


def _is_search_exhausted(results: Results, name: str) -> bool:
    """Return whether the variant `name` has tried every combination of its searched keys."""
    variant = next((variant for variant in results.servable_variants if variant.name == name), None)
    if variant is None:  # it has no result, so its keys are unknown
        return False
    combination_count: float = 1
    for key in variant.params:
        dimension = results.record["search"][key]
        if isinstance(dimension, list):
            combination_count *= len(dimension)
        elif isinstance(dimension["low"], int):
            combination_count *= dimension["high"] - dimension["low"] + 1
        else:
            combination_count = math.inf
    return variant.trials >= combination_count


def _advise_on_seeds(results: Results, location: str | Path) -> Iterator[Advice]:
    if not has_too_few_seeds(results):
        return
    seed_count = get_seed_count(results)
    text = f"A verdict needs at least {MIN_SEED_COUNT} seeds, and this run has {seed_count}."
    if seed_count == 1:
        text = "With one seed, the intervals omit the variance of training."
    command = format_extend_command(location, results.record, f"seeds={MIN_SEED_COUNT}")
    yield Advice(f"{text} To retrain on {MIN_SEED_COUNT} seeds:", command)


def _advise_on_placebos(results: Results, location: str | Path) -> Iterator[Advice]:
    is_disabled = results.record["settings"].get("placebo") is False
    if is_disabled and results.fused_variants and results.placebo is not None:
        yield Advice(
            "Without placebos, no gain can be attributed to the stream. To train them:",
            format_extend_command(location, results.record, "placebo=true"),
        )


def _advise_on_epochs(results: Results, location: str | Path) -> Iterator[Advice]:
    if not results.has_epochs:
        return
    max_epochs = results.record["settings"]["train.epochs"]
    # A model that isn't trained in epochs has a curve of one point.
    retrainings = [
        retraining
        for variant in results.variants
        if variant.kind == "model" and not variant.ensemble
        for retraining in variant.retrainings
        if len(retraining.curve) > 1 or max_epochs == 1
    ]
    unconverged_count = sum(retraining.epoch == len(retraining.curve) for retraining in retrainings)
    if unconverged_count <= len(retrainings) / 2 or max_epochs == MAX_EPOCHS:
        return
    epoch_count = min(2 * max_epochs, MAX_EPOCHS)
    new_location = add_location_suffix(location, f"epochs-{epoch_count}")
    yield Advice(
        f"{unconverged_count} of {format_count(len(retrainings), 'retraining')} did best in the "
        "last epoch, so more train.epochs may change the scores and the verdicts. To start a "
        "longer run from this one's best trials:",
        format_extend_command(
            location, results.record, f"train.epochs={epoch_count}", "--out", new_location
        ),
    )


def _advise_on_ablations(results: Results, location: str | Path) -> Iterator[Advice]:
    """Suggest each ablation that is shown to improve its model, and the best on validation data."""
    objective = results.objective
    searched_names = {variant.name for variant in results.servable_variants}
    rows = [
        variant
        for variant in results.variants
        if variant.kind == "ablation" and variant.name not in searched_names
    ]
    leader = select_validation_leader(rows, objective)
    for row in rows:
        if row.ablation is None:
            continue
        whole = results[row.ablation.whole]
        score, whole_score = row.validation[objective], whole.validation[objective]
        if row.ablation.verdict == "hurts" or (row is leader and score > whole_score):
            yield Advice(
                f"Without {row.ablation.part}, {whole.name} scores {score:.4f} on validation data "
                f"instead of {whole_score:.4f}, and its test score changes by "
                f"{format_lift(-row.ablation.gain)}. To tune and export that model:",
                format_extend_command(
                    location, results.record, format_override("variants", [row.name])
                ),
            )
