"""Every error in OpenAI's shape."""

from starlette.responses import JSONResponse

from rkagent_server.routes.encoding import error_headers
from rkagent_server.routes.openai.replies import ErrorReply
from rkagent_server.values.errors import ApiError
from rkagent_server.values.text import well_formed

_TYPES = {401: "authentication_error", 403: "permission_error"}


def error_reply(error: ApiError) -> ErrorReply:
    kind = _TYPES.get(
        error.status, "server_error" if error.status >= 500 else "invalid_request_error"
    )
    return {
        "error": {
            "message": well_formed(str(error)),
            "type": kind,
            "param": error.param,
            "code": error.code,
        }
    }


def error_response(error: ApiError) -> JSONResponse:
    headers = error_headers(error)
    if error.retry_after is None and error.code != "shutting_down":
        headers["x-should-retry"] = "false"  # or the SDKs would spend NPU time on it twice more
    return JSONResponse(error_reply(error), error.status, headers)
