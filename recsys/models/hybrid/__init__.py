"""The hybrid follow recommender from Li and Zhang's poster, and a learned extension of it."""
