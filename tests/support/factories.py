"""Factories of dataset files."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq


def copy_with_perturbed_future(source, target, start_time):
    """Copy a synthetic dataset, changing every table from `start_time` onward."""
    shutil.copytree(source, target)
    rng = np.random.default_rng(1)

    def perturb_table(table, time_column, column, transform):
        """Transform `column` in the rows from `start_time`, and drop about 20% of those rows."""
        times = table[time_column].cast(pa.timestamp("s", "UTC")).cast(pa.int64()).to_numpy()
        is_future = times >= start_time
        values = [
            transform(value) if is_changed else value
            for value, is_changed in zip(table[column].to_pylist(), is_future, strict=True)
        ]
        table = table.set_column(table.column_names.index(column), column, pa.array(values))
        return table.filter(~is_future | (rng.random(len(table)) < 0.8))

    posts = pq.read_table(source / "posts.parquet")
    posts = perturb_table(posts, "created_at", "text", lambda text: f"未来の予言と{text[::-1]}")
    pq.write_table(posts, target / "posts.parquet")

    items = csv.read_csv(source / "items.csv")
    items = perturb_table(items, "available_from", "text", lambda text: f"予言の水晶と{text[:8]}")
    csv.write_csv(items, target / "items.csv")

    user_ids = ["a-newcomer", "u000001", "u000002", "u000003"]
    purchases = csv.read_csv(source / "interactions.csv")
    purchases = perturb_table(
        purchases, "timestamp", "user_id", lambda _: str(rng.choice(user_ids))
    )
    csv.write_csv(purchases, target / "interactions.csv")
    with (target / "users.csv").open("a", encoding="utf-8") as file:
        file.write("a-newcomer,その他,999,沖縄県\n")
    return target


def copy_without_posts(source, target, *other_names):
    """Copy a synthetic dataset without its posts, and without the files `other_names`."""
    ignored = shutil.ignore_patterns("posts.*", "bursts.*", *other_names)
    return shutil.copytree(source, target, ignore=ignored)


def write_files(directory, **files):
    """Write each keyword argument as a file: `items_csv="…"` writes items.csv."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = directory / ".".join(name.rsplit("_", 1))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory
