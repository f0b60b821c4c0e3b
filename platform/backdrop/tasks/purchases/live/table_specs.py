"""The tables that a served purchase model accepts rows for."""

from backdrop.protocols.serving import ColumnSpec, TableSpec
from backdrop.tasks.purchases.serving_state import ParsingOptions
from recsys.io.dataset import REQUIRED_ROLES, ROLES
from recsys.io.tables import EMBEDDING_ROLE, TIME_ROLES

TABLE_NAMES = ("posts", "interactions", "items")
NO_POSTS_MESSAGE = (
    "the served run has no posts table, so it takes no posts: sweep on a dataset that has one, and "
    "swap that run in"
)

_EXAMPLE_ID = "42"
_EXAMPLES: dict[str, str | int | list[float]] = {
    **dict.fromkeys(TIME_ROLES, "2017-09-17T10:05:00+09:00"),
    "text": "台風に備えて防災セット",
    "price": 1200,
    "category": "home",
}


def list_roles(table: str, options: ParsingOptions) -> tuple[str, ...]:
    """Return the standard fields of the rows of `table`."""
    if table == "items" and options.embedding_width:
        return (*ROLES[table], EMBEDDING_ROLE)
    return ROLES[table]


def list_required_roles(table: str, options: ParsingOptions) -> tuple[str, ...]:
    """Return the fields that the rows of `table` must have."""
    if table == "items" and not options.has_item_text:
        return ("item_id",)
    return REQUIRED_ROLES[table]


def list_table_specs(options: ParsingOptions) -> list[TableSpec]:
    """List every table. `posts` has a route even without a stream, since a swap may add one."""

    examples = {**_EXAMPLES, EMBEDDING_ROLE: [0.0] * (options.embedding_width or 0)}

    def list_columns(table: str) -> list[ColumnSpec]:
        required_roles = (*list_required_roles(table, options), EMBEDDING_ROLE)
        return [
            ColumnSpec(role, role in required_roles, examples.get(role, _EXAMPLE_ID))
            for role in list_roles(table, options)
        ]

    return [
        TableSpec("posts", list_columns("posts")),
        TableSpec(
            "interactions", list_columns("interactions"), interaction_columns=("user_id", "item_id")
        ),
        TableSpec("items", list_columns("items"), is_mutable=True),
    ]
