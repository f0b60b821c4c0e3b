"""Renders the package's HTML templates."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from backdrop.config.formatting import format_single_line
from backdrop.report.table import NumericCell


def render_template(name: str, **variables: object) -> str:
    """Render the template file `name`. Values are escaped, and an undefined one is an error."""
    environment = Environment(
        loader=PackageLoader("backdrop.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        single_line=format_single_line,
        base64=lambda text: b64encode(text.encode()).decode(),
        with_interval=lambda estimate: str(NumericCell(estimate)),
    )
    return environment.get_template(name).render(variables)
