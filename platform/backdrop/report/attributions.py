"""The sentence that says which word effects were dropped as noise."""


def format_threshold_note(effect_threshold: float | None) -> str:
    if effect_threshold is None:
        return "The effects were not compared with a placebo's, so they may be noise."
    return (
        f"An item has reasons only if its effects add up to over {effect_threshold:.3f}, which the "
        "model's placebo reaches."
    )
