"""The tokens of item texts, as the columns `words` and `title` of a table of listings."""

import pyarrow as pa

from recsys.data.shop import title_of
from recsys.io.listings import find_latest_listings
from recsys.text.tokenizer import tokenise

TOKEN_COLUMNS = ["words", "title"]


def add_tokens(listings: pa.Table, language: str) -> pa.Table:
    """Append the tokens of each row's text, and those of its title."""
    texts = listings["text"].to_pylist()
    with_words = listings.append_column("words", tokenise(texts, language))
    return with_words.append_column("title", tokenise(map(title_of, texts), language))


def select_item_tokens(listings: pa.Table, column: str) -> pa.Array:
    """Return one of the `TOKEN_COLUMNS` of sorted listings, with one list for each item."""
    return listings[column].take(find_latest_listings(listings)).combine_chunks()
