"""The page at `/`: trying the model, a shop's whole page, and the dashboard."""

from importlib.resources import files

from fastapi.responses import HTMLResponse

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "form-action 'none'; frame-ancestors 'none'"
)
_SCRIPTS = ("common.js", "views.js", "rules.js", "lists.js", "shop.js", "dashboard.js", "start.js")


def page() -> HTMLResponse:
    """Return the page with its style and scripts inside, so that it needs no other request."""
    html, style, *scripts = (
        files(__name__).joinpath(name).read_text(encoding="utf-8") for name in ("page.html", "page.css", *_SCRIPTS)
    )
    html = html.replace("/* style */", style).replace("/* scripts */", "\n".join(scripts))
    return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})
