"""Signals: time-varying model inputs. To add one, write a module and register it in `SIGNALS`."""

from recsys.signals.affinity import AffinitySignal
from recsys.signals.base import Signal, State, run_signal
from recsys.signals.boew import Boew
from recsys.signals.bow import Bow
from recsys.signals.buzz import Buzz
from recsys.signals.emerging_embedding import EmergingEmbedding
from recsys.signals.features import ByItem, ByWord
from recsys.signals.gcn import Gcn
from recsys.signals.history import Past, Stream
from recsys.signals.ibtm import Ibtm
from recsys.signals.iegcn import Iegcn
from recsys.signals.realtime import RealtimeSignal
from recsys.signals.shop import ShopSignal
from recsys.signals.tfidf import Tfidf

__all__ = ["SIGNALS", "ByItem", "ByWord", "Past", "Signal", "State", "Stream", "run_signal"]

SIGNALS: dict[str, type[Signal]] = {
    "shop": ShopSignal,
    "realtime": RealtimeSignal,
    "affinity": AffinitySignal,
    "boew": Boew,
    "iegcn": Iegcn,
    "bow": Bow,
    "tfidf": Tfidf,
    "ibtm": Ibtm,
    "e-emb": EmergingEmbedding,
    "gcn": Gcn,
    "buzz": Buzz,
}
