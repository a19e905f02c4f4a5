"""HTML rendering from the Jinja templates in this directory. All inserted values are escaped."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_JINJA_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template_name: str, **context: object) -> str:
    return _JINJA_ENVIRONMENT.get_template(template_name).render(context)
