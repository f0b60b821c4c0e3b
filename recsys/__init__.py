"""The science: data, text, signals, models and evaluation, with no Ray and no terminal."""
