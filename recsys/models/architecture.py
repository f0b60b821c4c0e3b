"""The interface of a torch module that Backdrop trains, and the tensors that it receives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from recsys.settings import Section


@dataclass(frozen=True)
class InputShapes:
    """The sizes of an architecture's inputs. A width is 0 if no signal gives such features.

    Attributes:
        user_size: The width of `UserBatch.vectors`.
        item_size: The width of `ItemBatch.vectors`.
        user_count: The rows that an embedding of `UserBatch.codes` needs.
        item_count: The rows that an embedding of `ItemBatch.codes` needs.
        snapshot_shapes: The shape of each vector or matrix snapshot, by signal name. The number of
            a matrix's rows varies.
        word_value_widths: The width of `TrendingWords.values`, by signal name.
    """

    user_size: int
    item_size: int
    user_count: int = 1
    item_count: int = 1
    item_signal_width: int = 0
    user_signal_width: int = 0
    pair_width: int = 0
    snapshot_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    word_value_widths: Mapping[str, int] = field(default_factory=dict)

    @property
    def user_width(self) -> int:
        """The width of `UserBatch.features`."""
        return self.user_size + self.user_signal_width

    @property
    def item_width(self) -> int:
        """The width of `ItemBatch.features`."""
        context_width = sum(shape[-1] for shape in self.snapshot_shapes.values())
        return self.item_size + self.item_signal_width + context_width

    @property
    def has_signal_features(self) -> bool:
        return self.item_signal_width + self.user_signal_width + self.pair_width > 0


class TrendingWords(NamedTuple):
    """The words that a signal offers to every item's attention.

    Attributes:
        vectors: (words, item_size) word vectors.
        values: (words, width) features.
        mask: (items, words), False for a word whose effect is being measured. Usually None.
    """

    vectors: Tensor
    values: Tensor
    mask: Tensor | None


class ItemBatch(NamedTuple):
    """Distinct items, as of the start of one segment.

    Attributes:
        codes: (items,) embedding rows. Items that training didn't know share the last row.
        vectors: (items, item_size) text vectors.
        signal_features: (items, item_signal_width) standardized features.
        snapshots: By signal name, a vector, or a matrix's distinct rows, with the logarithm of each
            row's count.
    """

    codes: Tensor
    vectors: Tensor
    signal_features: Tensor
    snapshots: Mapping[str, tuple[Tensor, Tensor]]
    trending_words: Mapping[str, TrendingWords]

    @property
    def features(self) -> Tensor:
        """The (items, item_width) vectors, signal features and mean row of each snapshot."""
        blocks = [self.vectors, self.signal_features]
        for rows, log_repeats in self.snapshots.values():
            mean_row = rows.float() if rows.ndim == 1 else log_repeats.softmax(0) @ rows.float()
            blocks.append(mean_row.expand(len(self.vectors), -1))
        return torch.cat(blocks, dim=1)


class UserBatch(NamedTuple):
    """The users of some requests, as of the start of one segment.

    Attributes:
        codes: (requests,) embedding rows. Users that training didn't know share the last row.
        vectors: (requests, user_size) attributes, then the mean text vector of the purchases.
        signal_features: (requests, user_signal_width) standardized features.
        pair_features: (requests, candidates, pair_width) standardized features.
        history_codes: (requests, history_length) latest purchases, with the newest last.
        history_vectors: (requests, history_length, item_size) text vectors of those purchases.
        history_mask: (requests, history_length), False for the padding before a short history.
    """

    codes: Tensor
    vectors: Tensor
    signal_features: Tensor
    pair_features: Tensor
    history_codes: Tensor
    history_vectors: Tensor
    history_mask: Tensor

    @property
    def features(self) -> Tensor:
        """The (requests, user_width) vectors and signal features."""
        return torch.cat([self.vectors, self.signal_features], dim=1)


class Architecture(nn.Module):
    """Base class of networks. The constructor is called with `InputShapes` and the settings.

    Attributes:
        summary: The description shown in the report.
        version: Increment it when anything outside the architecture's file changes its scores.
        settings_type: The section that is passed to the constructor, if any.
        history_length: The number of latest purchases in a `UserBatch`. The constructor may set it.
        supports_cuda_graph: Whether a step has fixed shapes and never synchronizes with the CPU.
    """

    summary: ClassVar[str] = "a network of your own"
    version: ClassVar[int] = 1
    settings_type: ClassVar[type[Section] | None] = None
    supports_cuda_graph: ClassVar[bool] = False
    history_length: int = 0

    def encode_items(self, items: ItemBatch) -> Tensor | Sequence[Tensor]:
        """Compute what depends only on the item, as one or several tensors with a row per item.

        A server caches the result for each segment.
        """
        return items.features

    def score_pairs(self, users: UserBatch, items: Any) -> Tensor:
        """Compute (requests, candidates) logits.

        `items` is the result of `encode_items`, with (requests, candidates) in place of its rows.
        """
        raise NotImplementedError
