"""The hybrid recommender in pure Python: the test oracle and the benchmark baseline."""

import math
from collections import Counter, defaultdict
from functools import cache
from itertools import combinations

WEIGHT_SCALE = 10**6


def read_rows(directory, name):
    with (directory / f"{name}.txt").open() as file:
        return [line.rstrip("\n").split("\t") for line in file]


def mine_brute_force(users, min_support, max_size, max_count):
    """Return fixed-point totals by itemset. `users` has a {keyword: weight} dict per user."""
    totals = Counter()
    for weights in users:
        for size in range(1, max_size + 1):
            for itemset in combinations(sorted(weights), size):
                min_weight = min(weights[keyword] for keyword in itemset)
                totals[itemset] += round(min_weight * WEIGHT_SCALE)
    min_total = round(min_support * WEIGHT_SCALE) * _count_nonempty(users)
    frequent = [itemset for itemset, total in totals.items() if total >= min_total]
    frequent.sort(key=lambda itemset: (-totals[itemset], len(itemset), itemset))
    return {itemset: totals[itemset] for itemset in frequent[:max_count]}


def mine_apriori(users, min_support, max_size, max_count):
    """Return the result of `mine_brute_force`, but prune infrequent keywords first."""
    singletons = mine_brute_force(users, min_support, 1, max_count)
    pruned_users = [
        {keyword: weight for keyword, weight in weights.items() if (keyword,) in singletons}
        for weights in users
    ]
    user_ratio = _count_nonempty(users) / max(1, _count_nonempty(pruned_users))
    totals = mine_brute_force(pruned_users, min_support * user_ratio * 0.99, max_size, max_count)
    min_total = round(min_support * WEIGHT_SCALE) * _count_nonempty(users)
    return {itemset: total for itemset, total in totals.items() if total >= min_total}


def _count_nonempty(users):
    return sum(map(bool, users))


def compute_average_precision(accepted):
    """Compute AP@3 from one user's labels in ranked order."""
    hit_ranks = [rank for rank, is_hit in enumerate(accepted[:3], start=1) if is_hit]
    precision_sum = sum(hit_count / rank for hit_count, rank in enumerate(hit_ranks, start=1))
    return precision_sum / max(1, min(sum(accepted), 3))


def saturate(x):
    return 2 / (1 + math.exp(-x)) - 1


def decay(x):
    return 2 / (1 + math.exp(min(x, 700)))


class Microblog:
    """The account files of a dataset, as dicts keyed by id."""

    def __init__(self, directory):
        self.tweets = {int(row[0]): int(row[3]) for row in read_rows(directory, "user_profile")}
        self.followers = Counter(int(followee) for _, followee in read_rows(directory, "user_sns"))
        self.actions = defaultdict(dict)
        for user, target, *counts in read_rows(directory, "user_action"):
            self.actions[int(user)][int(target)] = list(map(int, counts))
        self.keywords = {}
        for user, keyword_list in read_rows(directory, "user_key_word"):
            entries = (entry.split(":") for entry in keyword_list.split(";"))
            self.keywords[int(user)] = {int(keyword): float(weight) for keyword, weight in entries}
        self.category = {}
        self.item_keywords = {}
        for item, category, keyword_list in read_rows(directory, "item"):
            counts = Counter(map(int, keyword_list.split(";")))
            self.category[int(item)] = category
            self.item_keywords[int(item)] = {
                keyword: count / counts.total() for keyword, count in counts.items()
            }


def make_grader(microblog, itemset_totals, settings):
    """Return a function from (user id, item id) to the grade. `settings` is a flat dict."""
    min_total = round(settings["classes.support"] * WEIGHT_SCALE) * len(microblog.keywords)
    classes_by_keyword = defaultdict(list)
    for itemset, total in itemset_totals.items():
        subsets = combinations(itemset, len(itemset) - 1)
        min_subset_total = min((itemset_totals[subset] for subset in subsets if subset), default=0)
        if total >= min_total and total >= settings["classes.confidence"] * min_subset_total:
            for keyword in itemset:
                classes_by_keyword[keyword].append(itemset)

    def compute_class_weights(keywords):
        weights = Counter()
        for keyword, weight in keywords.items():
            for itemset in classes_by_keyword.get(keyword, ()):
                weights[itemset] += weight
        return weights

    category_by_item = {
        item: tuple(path.split(".")[: settings["category.depth"]])
        for item, path in microblog.category.items()
    }
    item_interests = {
        item: compute_class_weights(keywords) for item, keywords in microblog.item_keywords.items()
    }
    items_by_category = defaultdict(list)
    category_weights = defaultdict(lambda: defaultdict(list))
    for item, weights in item_interests.items():
        items_by_category[category_by_item[item]].append(item)
        for itemset, weight in weights.items():
            category_weights[category_by_item[item]][itemset].append(weight)
    category_interests = {
        category: {
            itemset: sum(weights) / len(weights)
            for itemset, weights in category_weights[category].items()
        }
        for category in items_by_category
    }
    omega = [settings[f"omega.{action}"] for action in ("at", "retweet", "comment")]

    def compute_rank_score(item, group):
        rank = sum(microblog.followers[other] > microblog.followers[item] for other in group)
        return decay(rank / settings["hot.scale"])

    @cache
    def compute_popularity(item):
        category_score = compute_rank_score(item, items_by_category[category_by_item[item]])
        overall_score = compute_rank_score(item, category_by_item)
        overall_weight = settings["hot.overall"]
        return (1 - overall_weight) * category_score + overall_weight * overall_score

    @cache
    def compute_own_interests(user):
        keywords = microblog.keywords.get(user) or microblog.item_keywords.get(user, {})
        return compute_class_weights(keywords)

    @cache
    def compute_interests(user):
        potential = Counter()
        for target, counts in microblog.actions[user].items():
            terms = (weight * saturate(count) for weight, count in zip(omega, counts, strict=True))
            familiarity = sum(terms) / (sum(omega) or 1)
            if target != user and familiarity:
                for itemset, weight in compute_own_interests(target).items():
                    potential[itemset] += weight * familiarity
        own = compute_own_interests(user)
        shared = own.keys() & potential.keys()
        return {
            itemset: weight / 2 if itemset in shared else weight
            for itemset, weight in (own + potential).items()
        }

    def compute_grade(user, item):
        user_weights = compute_interests(user)
        item_weights = item_interests[item]
        category_means = category_interests[category_by_item[item]]
        dot_product = sum(
            weight * category_means.get(itemset, 0) for itemset, weight in user_weights.items()
        )
        sharpness = settings["fond.sharpness"]
        fondness = saturate(dot_product * sharpness) / saturate(sharpness)
        if sum(map(sum, microblog.actions[user].values())) < settings["users.min_action"]:
            return (1 + fondness) * compute_popularity(item)
        is_active = microblog.tweets.get(user, 0) > settings["users.min_activeness"]
        alpha = settings["alpha.active" if is_active else "alpha.inactive"]
        differences = (
            user_weights.get(itemset, 0) - item_weights.get(itemset, 0)
            for itemset in user_weights.keys() | item_weights.keys()
        )
        similarity = decay(math.hypot(*differences))
        return 2 * fondness * (alpha * compute_popularity(item) + (1 - alpha) * similarity)

    return compute_grade


def compute_lifts(log, groupings, smoothing, user_smoothing):
    """Return the lifts by item, and a list with the lifts by key for each grouping.

    `log` has (user, item, accepted) rows. A grouping is a key function of (user, item) paired with
    a pseudocount.
    """

    def compute_group_lifts(get_key, pseudocount, probabilities):
        observed = Counter()
        expected = Counter()
        for (user, item, accepted), probability in zip(log, probabilities, strict=True):
            observed[get_key(user, item)] += accepted
            expected[get_key(user, item)] += probability
        lifts = defaultdict(lambda: 1)
        for key in expected:
            lifts[key] = (observed[key] + pseudocount) / (expected[key] + pseudocount)
        return lifts

    base_rate = sum(accepted for _, _, accepted in log) / len(log)
    user_lifts = compute_group_lifts(lambda user, _: user, user_smoothing, [base_rate] * len(log))
    probabilities = [base_rate * user_lifts[user] for user, _, _ in log]
    item_lifts = compute_group_lifts(lambda _, item: item, 2 * smoothing, probabilities)
    probabilities = [base_rate * user_lifts[user] * item_lifts[item] for user, item, _ in log]
    return item_lifts, [compute_group_lifts(*grouping, probabilities) for grouping in groupings]
