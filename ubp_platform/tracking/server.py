"""MLflow's server, opening on its view of model training. It has no setting for that: each browser keeps the choice."""

from flask import Response, request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

__all__ = ["app"]
_CHOICE = b"""<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""


@pages.after_request
def _choose_the_view(response: Response) -> Response:
    if request.path == "/" and response.status_code == 200:
        response.direct_passthrough = False
        response.set_data(response.get_data().replace(b"<head>", b"<head>" + _CHOICE, 1))
    return response
