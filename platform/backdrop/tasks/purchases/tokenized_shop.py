"""A shop's tables with tokenized item texts, which are computed on first use."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import pyarrow as pa

from backdrop.tasks.purchases.item_tokens import add_tokens
from recsys.data.folds import Fold
from recsys.data.shop import Shop, is_blank_text
from recsys.errors import DataError
from recsys.features.catalog import Catalog, ShopData
from recsys.io.loading import LoadedShop, extract_item_attributes
from recsys.text.encoders import clean_texts
from recsys.text.tokenizer import detect_language


def detect_item_language(shop: Shop) -> str:
    """Return the language of the training items' texts, so that no later item affects training."""
    texts = shop.items.texts[shop.get_training_item_mask()]
    return detect_language([text for text in texts if not is_blank_text(text)])


@dataclass(frozen=True)
class TokenizedShop:
    loaded: LoadedShop
    language: str

    @property
    def shop(self) -> Shop:
        return self.loaded.shop

    def select_fold(self, fold: Fold) -> TokenizedShop:
        """Return the shop with the splits of `fold`. It shares the tokens."""
        shop = TokenizedShop(self.loaded.select_fold(fold), self.language)
        vars(shop)["listings"] = self.listings  # sets the cached property
        return shop

    @cached_property
    def listings(self) -> pa.Table:
        """The items table with its token columns. An item may have several rows."""
        return add_tokens(self.loaded.listings, self.language)

    @cached_property
    def item_words(self) -> pa.Array:
        """(item_count,) lists of tokens. Raises `DataError` if there are texts but no words."""
        words = self.item_rows["words"].combine_chunks()
        if not len(words.flatten()) and self.shop.items.has_text:
            raise DataError(
                "no item's text has a word; check the items' text column and "
                f"`language: {self.language}` in dataset.yaml, or set `items: {{text: []}}`"
            )
        return words

    @cached_property
    def training_item_words(self) -> pa.Array:
        """The rows of `item_words` for the items of the training period."""
        return self.item_words.filter(self.shop.get_training_item_mask())

    @cached_property
    def item_texts(self) -> list[str]:
        """(item_count,) texts, as a pretrained encoder reads them."""
        return clean_texts(self.shop.items.texts)

    @cached_property
    def training_item_texts(self) -> list[str]:
        return list(compress(self.item_texts, self.shop.get_training_item_mask()))

    @cached_property
    def shop_data(self) -> ShopData:
        listings = self.loaded.listings
        attributes = extract_item_attributes(self.item_rows, reference_listings=listings)
        titles = self.item_rows["title"].combine_chunks()
        catalog = Catalog.from_shop(self.shop, self.item_words, titles, attributes)
        return ShopData(self.shop, catalog)

    @cached_property
    def item_rows(self) -> pa.Table:
        """One row of `listings` for each item, in index order."""
        return self.listings.take(self.loaded.listing_indices)
