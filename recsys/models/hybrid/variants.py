"""Variants of the follow task: the poster's model, its ablations, extensions and baselines."""

from dataclasses import dataclass
from typing import Literal

from recsys.models.hybrid.grading import AlphaSettings
from recsys.models.hybrid.interests import FamiliaritySettings, FondnessSettings
from recsys.models.hybrid.keyword_classes import ClassSettings
from recsys.models.hybrid.listwise import LearningSettings
from recsys.models.hybrid.popularity import CategorySettings, HotSettings
from recsys.models.hybrid.rates import LiftSettings, RateSettings
from recsys.models.hybrid.taxonomy import UserSettings

GradingComponent = Literal[
    "classes", "taxonomy", "popularity", "potential", "fondness", "similarity"
]

GRADING_SECTIONS = (
    ClassSettings,
    UserSettings,
    CategorySettings,
    HotSettings,
    FamiliaritySettings,
    FondnessSettings,
    AlphaSettings,
)
LEARNED_SECTIONS = LiftSettings, LearningSettings
SECTIONS = (*GRADING_SECTIONS, *LEARNED_SECTIONS, RateSettings)
_GRADING_KEYS = tuple(
    key for section in GRADING_SECTIONS for key in section.get_field_names_by_key()
)
_LEARNED_KEYS = tuple(
    key for section in LEARNED_SECTIONS for key in section.get_field_names_by_key()
)
_ACTIVENESS_KEY = "users.min_activeness"  # it only selects which α1 applies


@dataclass(frozen=True)
class VariantSpec:
    """The definition of a variant.

    Attributes:
        summary: Description for the glossary.
        setting_keys: The settings that the variant reads.
        uses_grading: Whether the score includes the poster's grade.
        is_trainable: Whether the score is a learned linear function of features.
        ablated_component: The component that is removed from the poster's model.
        full_variant: The variant of which this variant is an ablation.
        ablation_label: Description of what `full_variant` has and this variant lacks.
    """

    summary: str
    setting_keys: tuple[str, ...] = ()
    uses_grading: bool = False
    is_trainable: bool = False
    ablated_component: GradingComponent | None = None
    full_variant: str | None = None
    ablation_label: str = ""


def _make_ablation_spec(
    component: GradingComponent, label: str, summary: str, *unused_key_prefixes: str
) -> VariantSpec:
    return VariantSpec(
        f"hybrid without {label}: {summary}",
        tuple(key for key in _GRADING_KEYS if not key.startswith(unused_key_prefixes)),
        uses_grading=True,
        ablated_component=component,
        full_variant="hybrid",
        ablation_label=label,
    )


MODEL_SPECS = {
    "hybrid": VariantSpec(
        "the poster's grade, from keyword classes, user classes and popularity",
        _GRADING_KEYS,
        uses_grading=True,
        full_variant="hybrid+learned",
        ablation_label="the learned features",
    ),
    "hybrid+learned": VariantSpec(
        "learned weights over the poster's terms, accept rates and what followees follow",
        _GRADING_KEYS + _LEARNED_KEYS,
        uses_grading=True,
        is_trainable=True,
    ),
    "learned": VariantSpec(
        "hybrid+learned, without the poster's terms",
        _LEARNED_KEYS,
        is_trainable=True,
        full_variant="hybrid+learned",
        ablation_label="the poster's terms in hybrid+learned",
    ),
    "hybrid-classes": _make_ablation_spec(
        "classes", "keyword sets", "each frequent keyword alone", "classes.confidence"
    ),
    "hybrid-taxonomy": _make_ablation_spec(
        "taxonomy", "user classes", "everyone graded as active", "users.", "alpha.inactive"
    ),
    "hybrid-popularity": _make_ablation_spec(
        "popularity", "popularity", "all items equally popular", "hot.", "alpha.", _ACTIVENESS_KEY
    ),
    "hybrid-potential": _make_ablation_spec(
        "potential", "potential interests", "a user's own interests alone", "omega."
    ),
    "hybrid-fondness": _make_ablation_spec(
        "fondness", "fondness", "a fondness of 1 for every category", "fond."
    ),
    "hybrid-similarity": _make_ablation_spec(
        "similarity", "similarity", "graded by popularity and fondness", "alpha.", _ACTIVENESS_KEY
    ),
}
BASELINE_SPECS = {
    "random": VariantSpec("the expected score of a random order"),
    "followers": VariantSpec("each item's number of followers"),
    "accept-rate": VariantSpec(
        "each item's smoothed accept rate", tuple(RateSettings.get_field_names_by_key())
    ),
}
VARIANT_SPECS = MODEL_SPECS | BASELINE_SPECS


def canonicalize_variant(variant: str) -> str:
    """Return the registered spelling: `hybrid+learned` for `learned+hybrid`.

    An unknown name is returned unchanged.
    """
    components = {component.strip() for component in variant.split("+")}
    return next((name for name in VARIANT_SPECS if set(name.split("+")) == components), variant)
