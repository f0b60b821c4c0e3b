"""The commands' options. Each command imports its module on use, so that `--help` is fast."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from backdrop.cli.suggestions import CommandGroup
from recsys.errors import InputError

app = typer.Typer(
    cls=CommandGroup,
    help="Measure whether social media improves your recommendations, and serve the best model.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Setting overrides.")
]
DataOption = Annotated[str, typer.Option(metavar="DIR", help="The dataset's directory or URL.")]
SpaceOption = Annotated[str | None, typer.Option(help="The search space to read settings from.")]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A completed run's directory or URL.")
]
AddressOption = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="This machine's Ray cluster: auto or HOST:PORT."),
]
VariantOption = Annotated[str | None, typer.Option(help="The variant. Default: the run's best.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UrlOption = Annotated[
    str, typer.Option(help="The server's URL. The token is read from BACKDROP_WRITE_TOKEN.")
]
PluginOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE", help="A plug-in module that the model requires. Repeatable."),
]
DEFAULT_SERVER_URL = "http://127.0.0.1:8000"


@app.command()
def sweep(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SPACE] [KEY=VALUE]...",
            help="A built-in search space or a YAML file, followed by setting overrides. "
            "Default: quick, or hybrid for KDD Cup 2012 data.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The dataset's directory or URL. Default: synthetic data."
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="The run's directory or URL. Default: under runs/."),
    ] = None,
    address: AddressOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would run and what is cached, and exit.")
    ] = False,
) -> None:
    """Tune, test and export every variant. Rerun the same command to resume."""
    space = None
    overrides = arguments or []
    if overrides and ("=" not in overrides[0] or Path(overrides[0]).is_file()):
        space, *overrides = overrides
    if dry_run:
        from backdrop.cli.dry_run import print_dry_run

        print_dry_run(space, overrides, data, out)
    else:
        from backdrop.cli import sweep

        sweep.run_sweep_command(space, overrides, data, out, address)


@app.command()
def extend(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's directory or URL.")],
    overrides: OverridesArgument = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The dataset's directory or URL. Default: the run's."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="NEW_RUN", help="Start a new run from RUN's settings and best trials."
        ),
    ] = None,
    address: AddressOption = None,
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE", help="A plug-in of the run, or a new one. Repeatable."),
    ] = None,
) -> None:
    """Add variants, baselines, metrics, ablations, trials or seeds to a run, or resume it."""
    from backdrop.cli import sweep

    sweep.run_extend_command(run, overrides or [], data, out, address, plugin or [])


@app.command()
def report(run: RunArgument) -> None:
    """Print a run's results, and rewrite its report.html and tables."""
    from backdrop.cli import report

    report.run_report_command(run)


@app.command()
def compare(
    run_a: Annotated[str, typer.Argument(metavar="RUN_A", help="The reference run.")],
    run_b: Annotated[str, typer.Argument(metavar="RUN_B", help="The run to compare with it.")],
    variant_a: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variant of RUN_A. Default: its best.")
    ] = None,
    variant_b: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variant of RUN_B. Default: its best.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the settings that differ between two runs, and their paired test scores."""
    from backdrop.cli import compare

    compare.run_compare_command(run_a, run_b, variant_a, variant_b, as_json)


@app.command()
def evaluate(
    run: RunArgument,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Write the run's data, requests and candidates to a new directory."
        ),
    ] = None,
    scores: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Add a model by its request_id, item_id, score and optional seed."
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name. Default: the stem of the scores file.")
    ] = None,
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE", help="A module with the run's plug-in metrics. Repeatable."),
    ] = None,
) -> None:
    """Test a model that was trained elsewhere, on a run's requests and candidates."""
    from backdrop.cli import evaluate

    evaluate.run_evaluate_command(run, export, scores, name, plugin or [])


@app.command()
def prepare(
    data: DataOption,
    space: SpaceOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
    overrides: OverridesArgument = None,
) -> None:
    """Run only the Ray Data stages, and print which rows were read and dropped."""
    from backdrop.cli import prepare

    prepare.run_prepare_command(data, space, overrides or [], address, as_json)


@app.command()
def trends(
    data: DataOption,
    at: Annotated[str, typer.Option(metavar="TIME", help="Use only posts before this hour.")],
    space: SpaceOption = None,
    as_json: JsonOption = False,
    overrides: OverridesArgument = None,
) -> None:
    """Show the emerging words and the word graph as of an hour."""
    from backdrop.cli import trends

    trends.run_trends_command(data, at, space, overrides or [], as_json)


@app.command()
def recommend(
    run: RunArgument,
    user: Annotated[str, typer.Option(metavar="ID", help="The user's id.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The request time. Default: the end of the data."),
    ] = None,
    k: Annotated[int, typer.Option("--k", min=1, help="The number of items.")] = 10,
    variant: VariantOption = None,
    exclude_bought: Annotated[
        bool, typer.Option("--exclude-bought", help="Exclude items that the user has bought.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Attribute scores to words or keyword classes.")
    ] = False,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recommend items to one user, without a server."""
    from backdrop.cli import recommend

    recommend.run_recommend_command(
        run,
        user,
        variant=variant,
        at=at,
        k=k,
        exclude_bought=exclude_bought,
        explain=explain,
        plugins=plugin or [],
        as_json=as_json,
    )


@app.command()
def serve(
    run: RunArgument,
    variant: VariantOption = None,
    host: Annotated[
        str, typer.Option(help="The bind address. A non-loopback address requires BACKDROP_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The event log's directory. Default: RUN/live."),
    ] = None,
    replicas: Annotated[
        int, typer.Option(min=1, max=256, help="The number of replicas. Each uses up to one core.")
    ] = 1,
    address: AddressOption = None,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Start at the test period, and advance the clock by row timestamps."
        ),
    ] = False,
    plugin: PluginOption = None,
) -> None:
    """Serve a run's best model, and update it with the rows that the server receives."""
    from backdrop.app import ServeOptions
    from backdrop.cli import serve

    options = ServeOptions(
        run=run,
        variant=variant,
        state=state,
        replay=replay,
        replicas=replicas,
        host=host,
        port=port,
        plugins=plugin or [],
    )
    serve.run_serve_command(options, address)


@app.command()
def feed(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Dataset directories or table files.")
    ],
    url: UrlOption = DEFAULT_SERVER_URL,
    since: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            help="Send rows from this time. Default: near the end of the run's data.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Send only rows before this time.")
    ] = None,
) -> None:
    """Send posts, interactions and items to a server. Duplicate rows are ignored."""
    from backdrop.cli import feed

    feed.run_feed_command(paths, url, since, until)


@app.command()
def swap(
    run: RunArgument, variant: VariantOption = None, url: UrlOption = DEFAULT_SERVER_URL
) -> None:
    """Replace a running server's model with another run's, without downtime."""
    from backdrop.cli import swap

    swap.run_swap_command(run, variant, url)


@app.command()
def cache(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[store=DIR]", help="The store. Default: the user's cache."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove stale temporary files and selected entries.")
    ] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Select entries older than AGE, such as 30d.")
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Select the oldest entries in excess of SIZE, such as 20GB."
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Verify every entry, and select the corrupt ones.")
    ] = False,
) -> None:
    """Show the store's disk usage, or prune it. Removed entries are rebuilt on demand."""
    from backdrop.cli import cache

    cache.run_cache_command(overrides or [], prune, older_than, max_size, check)


@app.command()
def synth(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    overrides: OverridesArgument = None,
) -> None:
    """Write a synthetic shop and post stream.

    language=en writes it in English instead of Japanese, scale=paper sets the size, effect=0 makes
    purchases independent of posts, and task=follows writes a microblog in the format of KDD Cup
    2012.
    """
    from backdrop.cli import synth

    synth.run_synth_command(directory, overrides or [])


def main() -> None:
    """Run a command. The exit status is 0 on success, 2 for invalid input, and 1 otherwise."""
    try:
        app()
    except InputError as error:
        from backdrop.config.formatting import escape_control_characters

        sys.stderr.write(f"error: {escape_control_characters(error)}\n")
        sys.exit(2)
