"""Every error in OpenAI's shape."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from rkagent_server.routes.openai.replies import ErrorReply
from rkagent_server.values.errors import ApiError

_TYPES = {401: "authentication_error", 403: "permission_error"}


def error_reply(error: ApiError) -> ErrorReply:
    kind = _TYPES.get(
        error.status, "server_error" if error.status >= 500 else "invalid_request_error"
    )
    return {
        "error": {
            "message": printable(str(error)),
            "type": kind,
            "param": error.param,
            "code": error.code,
        }
    }


def printable(text: str) -> str:
    """A file name that is not UTF-8 reaches Python as surrogates, which no reply can hold."""
    return text.encode(errors="replace").decode()


def error_response(error: ApiError) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    if error.retry_after is not None:
        headers["Retry-After"] = str(error.retry_after)
    elif error.code != "shutting_down":
        headers["x-should-retry"] = "false"  # or the SDKs would spend NPU time on it twice more
    return JSONResponse(error_reply(error), error.status, headers)


def refusal(status: int, code: str, message: str) -> ApiError:
    error = ApiError(message, code=code)
    error.status = status
    return error


async def on_exception(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ApiError):
        return error_response(error)
    if not isinstance(error, HTTPException):
        return error_response(ApiError("The daemon failed on this request. Its log says why."))
    route = f"{request.method} {request.scope['path'][:100]}"
    code = "not_found" if error.status_code == 404 else "method_not_allowed"
    response = error_response(
        refusal(error.status_code, code, f"There is no {route}. /openapi.json lists the routes.")
    )
    response.headers.update(error.headers or {})
    return response
