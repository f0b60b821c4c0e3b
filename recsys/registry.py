"""The signals, models and metrics that a run can name: the built-in ones, and its plug-ins'."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from recsys.evaluation.metrics import METRICS, Metric
from recsys.models.baselines import BASELINES
from recsys.models.lightgbm.model import LightGbm
from recsys.models.mlp import settings as mlp
from recsys.models.neumf import settings as neumf
from recsys.models.sasrec import settings as sasrec
from recsys.settings import Section, Settings, get_section_types
from recsys.signals import SIGNALS, Signal
from recsys.training.definitions import ModelDefinition, NetworkDefinition, define_model
from recsys.variant_names import DEFAULT_MODEL

if TYPE_CHECKING:
    from recsys.models.architecture import Architecture, InputShapes


@dataclass(frozen=True)
class Registry:
    """Components by name."""

    signals: Mapping[str, type[Signal]]
    models: Mapping[str, ModelDefinition]
    metrics: Mapping[str, type[Metric]]

    @classmethod
    def from_settings(cls, settings: Settings) -> "Registry":
        return cast(Registry, settings.registry)

    def list_sections(self) -> list[type[Section]]:
        """List every section that a model or a signal reads."""
        sections = [
            section for model in self.models.values() for section in model.list_sections(True)
        ]
        for signal_type in self.signals.values():
            sections += get_section_types(signal_type)
        return list(dict.fromkeys(sections))


def _create_neumf(shapes: "InputShapes", settings: neumf.NeumfSettings) -> "Architecture":
    from recsys.models.neumf.network import NeuMF  # late, since torch takes seconds to load

    return NeuMF(shapes, settings)


def _create_mlp(shapes: "InputShapes", settings: mlp.MlpSettings) -> "Architecture":
    from recsys.models.mlp.network import Mlp

    return Mlp(shapes, settings)


def _create_sasrec(shapes: "InputShapes", settings: sasrec.SasrecSettings) -> "Architecture":
    from recsys.models.sasrec.network import SasRec

    return SasRec(shapes, settings)


MODELS: dict[str, ModelDefinition] = {
    DEFAULT_MODEL: NetworkDefinition(
        create_network=_create_neumf,
        summary=neumf.SUMMARY,
        settings_type=neumf.NeumfSettings,
        follows_paper=True,
    ),
    "mlp": NetworkDefinition(
        create_network=_create_mlp, summary=mlp.SUMMARY, settings_type=mlp.MlpSettings
    ),
    "sasrec": NetworkDefinition(
        create_network=_create_sasrec, summary=sasrec.SUMMARY, settings_type=sasrec.SasrecSettings
    ),
    "lightgbm": define_model(LightGbm),
    **{name: define_model(model) for name, model in BASELINES.items()},
}
BUILTIN_REGISTRY = Registry(SIGNALS, MODELS, METRICS)
