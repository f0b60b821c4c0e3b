"""The code blocks of the manual, so that tests run what users copy."""

import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
# By module name: the page, and the index among its Python blocks.
EXAMPLE_PLUGINS = {
    "surge": ("plugins.md", 0),
    "towers": ("models.md", 0),
    "linear": ("models.md", 1),
    "als": ("models.md", 2),
    "diversity": ("metrics.md", 0),
}


def read_example(page, language, index=0):
    text = (DOCS_DIRECTORY / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[index]


def write_example_plugins(directory):
    """Write each documented plug-in into `directory`, and return the paths by module name."""
    paths = {name: directory / f"{name}.py" for name in EXAMPLE_PLUGINS}
    for name, (page, index) in EXAMPLE_PLUGINS.items():
        paths[name].write_text(read_example(page, "python", index))
    return paths
