"""Slow, direct implementations of the product's optimized functions.

They are the tests' oracles and the benchmarks' baselines.
"""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import combinations

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from recsys.signals.iegcn import Iegcn
from recsys.tensors import select_device
from recsys.text.tokenizer import normalize_text

LETTER_PATTERN = re.compile(r"[^\W\d_]")
SCORE_BATCH_ROWS = 512


@cache
def _load_tagger():
    import fugashi

    return fugashi.Tagger()


def extract_nouns(text):
    """Return the distinct nouns of `text`, without numerals and words that have no letter."""
    nodes = _load_tagger()(normalize_text(text))
    words = (
        node.surface
        for node in nodes
        if node.feature.pos1 == "名詞" and node.feature.pos2 != "数詞"
    )
    return [word for word in dict.fromkeys(words) if LETTER_PATTERN.search(word)]


def is_emerging(counts, hour, fp, bp):
    """Evaluate Eq. 5 for one word, from a mapping of hours to counts."""
    foreground = [counts.get(h, 0) for h in range(hour - fp, hour)]
    background = [counts.get(h, 0) for h in range(hour - fp - bp, hour - fp)]
    mean_fp, mean_bp = Fraction(sum(foreground), fp), Fraction(sum(background), bp)
    return foreground[-1] > mean_fp or (background[-1] > mean_bp and mean_fp > mean_bp)


def compute_pmi(posts, min_count):
    """Return {(word, word): mutual information} for posts that are sets of words."""
    word_counts = Counter(word for post in posts for word in post)
    pair_counts = Counter(pair for post in posts for pair in combinations(sorted(post), 2))
    return {
        (first, second): math.log(count * len(posts) / (word_counts[first] * word_counts[second]))
        for (first, second), count in pair_counts.items()
        if count >= min_count
    }


def compute_attention(items, general, snapshot):
    """Evaluate Eq. 11–13."""
    return torch.softmax(items @ general.T @ snapshot.T, dim=-1) @ snapshot


def compute_neumf_logits(network, users, items, snapshots):
    """Evaluate Eq. 1–3, 9 and 14 independently for each (user, item) row, by concatenation."""
    user_gmf, user_mlp = network.user(users).chunk(2, 1)
    query = network.item(items)
    item_gmf, item_mlp = query.chunk(2, 1)
    tower_weight = torch.cat([network.tower_user.weight, network.tower_item.weight], 1)
    tower = network.tower(
        torch.relu(torch.cat([user_mlp, item_mlp], 1) @ tower_weight.T + network.tower_user.bias)
    )
    contexts = [
        compute_attention(query, network.attention[name].general.weight, snapshot)
        if snapshot.ndim == 2
        else snapshot.expand(len(items), -1)
        for name, snapshot in snapshots.items()
    ]
    hidden_weight = torch.cat(
        [network.hidden.weight, *(network.hidden_context[name].weight for name in snapshots)], 1
    )
    hidden_input = torch.cat([user_gmf * item_gmf, tower, *contexts], 1)
    return network.logit((hidden_input @ hidden_weight.T + network.hidden.bias).relu())[:, 0]


class ReferenceModel:
    """NeuMF with one row for each sample. A batch has one segment and shares its snapshots."""

    def __init__(self, network, shop, features, snapshots):
        self.network = network
        self.shop = shop
        self.features = features
        self.device = network.logit.weight.device
        self.items = self._to_tensor(features.items)
        self.snapshots = {
            name: {segment: self._to_tensor(array).float() for segment, array in series.items()}
            for name, series in snapshots.items()
        }

    def compute_logits(self, segment, user_vectors, candidates):
        users = self._to_tensor(user_vectors).repeat_interleave(candidates.shape[1], 0)
        items = self.items[self._to_tensor(candidates.ravel())]
        snapshots = {name: series[segment] for name, series in self.snapshots.items()}
        return compute_neumf_logits(self.network, users, items, snapshots).view(candidates.shape)

    def train(self, examples, settings, seed):
        rng = np.random.default_rng(seed)
        optimizer = torch.optim.Adam(self.network.parameters(), lr=settings.lr, fused=True)
        for _ in range(settings.epochs):
            for batch in examples.iter_batches(settings.negatives, settings.batch, rng):
                logits = self.compute_logits(
                    batch.segment, examples.user_vectors[batch.purchase_indices], batch.candidates
                )
                labels = torch.zeros_like(logits)
                labels[:, 0] = 1
                weights = self._to_tensor(batch.weights)
                optimizer.zero_grad()
                binary_cross_entropy_with_logits(
                    logits, labels, weights, reduction="sum"
                ).backward()
                optimizer.step()
            yield

    @torch.no_grad()
    def score(self, segment, users, candidates, _times=None):
        start = self.shop.timeline.get_segment_start(segment)
        user_vectors = self.features.compute_user_features(self.shop.purchases, users, start)
        batch_size = max(1, SCORE_BATCH_ROWS // candidates.shape[1])
        parts = [
            self.compute_logits(
                segment, user_vectors[row : row + batch_size], candidates[row : row + batch_size]
            )
            for row in range(0, len(users), batch_size)
        ]
        return torch.cat(parts).cpu().numpy()

    def _to_tensor(self, array):
        return torch.as_tensor(np.require(array, requirements="W"), device=self.device)


class EdgeListGraph:
    """A word graph in the style of torch-geometric's examples. Each layer caches its own Â."""

    def __init__(self, edges, vectors):
        self.inputs = torch.tensor(vectors, device=select_device())
        self.edges = torch.tensor(np.stack([edges.first, edges.second])).long().to(select_device())
        self.undirected_edges = torch.cat([self.edges, self.edges.flip(0)], dim=1)
        self.layers = []

    def embed_nodes(self, weights):
        from torch_geometric.nn import GCNConv

        self.layers = self.layers or [
            GCNConv(*weight.shape, cached=True, bias=False) for weight in weights
        ]
        nodes = self.inputs
        for depth, (layer, weight) in enumerate(zip(self.layers, weights, strict=True)):
            arguments = (nodes.relu() if depth else nodes, self.undirected_edges)
            nodes = torch.func.functional_call(layer, {"lin.weight": weight.T}, arguments)
        return nodes

    def compute_link_gradients(self, embeddings, parameters, rng):
        from recsys.signals.word_graph import compute_link_loss

        loss = compute_link_loss(embeddings, self.edges, self.sample_negative_edges(rng))
        return list(torch.autograd.grad(loss, parameters))

    def sample_negative_edges(self, rng):
        from torch_geometric.utils import negative_sampling

        return negative_sampling(self.undirected_edges, len(self.inputs), self.edges.shape[1])


class EdgeListIegcn(Iegcn):
    def create_word_graph(self, edges, vectors):
        return EdgeListGraph(edges, vectors)


def compute_history_mean(purchases, vectors, user, before):
    """Return the mean vector of the items that `user` purchased strictly `before` a time."""
    rows = zip(purchases.user, purchases.item, purchases.time, strict=True)
    history = [vectors[item] for buyer, item, time in rows if buyer == user and time < before]
    return np.mean(history, axis=0) if history else np.zeros(vectors.shape[1])
