"""A synthetic flash-sale shop, and a stream whose bursts affect its demand."""

from recsys.io.synthetic.locales import DEFAULT_LANGUAGE, get_locale
from recsys.io.synthetic.settings import SCALES, SynthSettings
from recsys.io.synthetic.writer import VERSION, write_dataset

__all__ = ["DEFAULT_LANGUAGE", "SCALES", "VERSION", "SynthSettings", "get_locale", "write_dataset"]
