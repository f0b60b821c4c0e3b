"""The `recommend` command."""

from collections.abc import Sequence

from backdrop.api import load_run
from backdrop.cli import output
from backdrop.config.formatting import format_advice, format_command
from backdrop.protocols.recommendation import Recommendation
from backdrop.protocols.serving import OfflineRecommender
from backdrop.report.advice import list_plugin_options
from backdrop.report.attributions import format_threshold_note
from backdrop.report.leaderboard import select_explaining_variant
from backdrop.runs.formats import to_json_value

MAX_DISPLAYED_TEXT_LENGTH = 80


def run_recommend_command(
    run_location: str,
    user_id: str,
    *,
    variant: str | None,
    at: str | None,
    k: int,
    exclude_bought: bool,
    explain: bool,
    plugins: Sequence[str],
    as_json: bool,
) -> None:
    """Print a run's recommendations for one user, as a table or as JSON."""
    run = load_run(run_location, plugins)
    recommendation = run.recommend(
        user_id, k, at=at, exclude_bought=exclude_bought, explain=explain, variant=variant
    )
    if as_json:
        output.print_json(to_json_value(recommendation))
        return
    model = run.model(variant)
    _print_recommendation(recommendation, model, user_id, explain)
    if recommendation.verdict:
        output.print_line(f"Verdict on the stream for this model: {recommendation.verdict}.")
    if not explain:
        return
    if not model.no_explanation_reason:
        if recommendation.verdict and recommendation.items:
            output.print_line(format_threshold_note(recommendation.effect_threshold))
        return
    command = None
    if alternative := select_explaining_variant(run.results):
        options = ["--user", user_id, "--k", str(k), "--explain", "--variant", alternative.name]
        if at is not None:
            options += ["--at", at]
        if exclude_bought:
            options.append("--exclude-bought")
        options += list_plugin_options(run.results, alternative)
        command = format_command("recommend", run_location, *options)
    message = f"{recommendation.model} {model.no_explanation_reason}"
    output.print_line(format_advice(message, command))


def _print_recommendation(
    recommendation: Recommendation, model: OfflineRecommender, user_id: str, explain: bool
) -> None:
    user_label = user_id if recommendation.known_user else f"{user_id} (an unknown user)"
    heading = f"For {user_label}, by {recommendation.model}"
    if model.info.as_of:  # 0 if the training log has no timestamps
        heading += f", as of {recommendation.as_of}"
    output.print_heading(heading, recommendation.synthetic)

    items = recommendation.items
    texts = model.get_item_texts([item.item_id for item in items])
    header = ["item", "score", "text"]
    rows = [
        [item.item_id, f"{item.score:.4f}", text[:MAX_DISPLAYED_TEXT_LENGTH]]
        for item, text in zip(items, texts, strict=True)
    ]
    if explain and not model.no_explanation_reason:
        header.append("because")
        for row, item in zip(rows, items, strict=True):
            reasons = item.because or []
            row.append(", ".join(f"{reason.word} {reason.effect:+.3f}" for reason in reasons))
    output.print_table(header, rows, numeric_columns=[1])
    if not rows:
        output.print_line("No item is available at that time.")
