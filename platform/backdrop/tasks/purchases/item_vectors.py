"""The choice among word vectors, a pretrained text encoder and the items' own embeddings."""

from collections.abc import Iterator

from backdrop.ingest.stored_stream import StoredStream
from backdrop.tasks.purchases.tokenized_shop import TokenizedShop
from recsys.errors import ConfigError
from recsys.features.item_encoder import ItemEncoder, fit_embedding_projection
from recsys.io.tables import EMBEDDING_ROLE, unpack_embeddings
from recsys.settings import Settings
from recsys.text.encoders import PPMI_ENCODER, TextSettings
from recsys.text.sentence_encoder import SentenceEncoder
from recsys.text.vectors import VectorSettings


def open_text_encoder(settings: Settings) -> SentenceEncoder | None:
    """Return the model that `text.encoder` names, without loading it, or None for `ppmi`."""
    name = settings[TextSettings].encoder
    if name.casefold() == PPMI_ENCODER:
        return None
    if settings[VectorSettings].file:
        raise ConfigError(f"text.encoder={name} and vectors.file both give word vectors: omit one")
    return SentenceEncoder.from_setting(name)


def validate_encoder_inputs(encoder_name: str, shop: TokenizedShop) -> None:
    """Raise `ConfigError` if a pretrained encoder would have no effect on a shop with no posts."""
    if shop.loaded.embedding_width:
        reason = "the items have an embedding column, which takes precedence"
    elif not any(shop.training_item_texts):
        reason = "no item of the training period has a text"
    else:
        return
    raise ConfigError(
        f"text.encoder={encoder_name} has nothing to encode: there are no posts, and {reason}"
    )


def fit_item_encoder(shop: TokenizedShop, stream: StoredStream) -> ItemEncoder:
    """Return the encoder of the shop's items, fitted on those of the training period."""
    words, word_vectors = stream.load_vocabulary_vectors()
    encoder = ItemEncoder(words, word_vectors, stream.load_projection(), stream.text_encoder)
    width = shop.loaded.embedding_width
    if width is None:
        return encoder
    rows = shop.item_rows.filter(shop.shop.get_training_item_mask())
    projection = fit_embedding_projection(
        unpack_embeddings(rows[EMBEDDING_ROLE], width),
        stream.settings[VectorSettings].size,
        encoder.encode_items(rows) if stream.corpus.has_posts else None,
    )
    return ItemEncoder(words, word_vectors, projection)


def iter_leakage_warnings(shop: TokenizedShop, encoder: SentenceEncoder | None) -> Iterator[str]:
    """Yield a warning for each source of vectors that was not fitted on the training period."""
    if encoder:
        yield (
            f"The text encoder {encoder.name} is pretrained, and may have seen text from the test "
            "period. If so, test scores overstate those on later data."
        )
    if shop.loaded.embedding_width:
        yield (
            "The items' embeddings come with the dataset. If their model has seen text or "
            "interactions from the test period, test scores overstate those on later data."
        )
