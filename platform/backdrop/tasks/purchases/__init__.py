"""The purchases task: predict a shop's purchases with features from a stream of posts."""
