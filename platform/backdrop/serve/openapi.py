"""The parts of the OpenAPI description that FastAPI can't infer from the routes."""

from typing import Any

from pydantic import BaseModel

from backdrop.protocols.serving import TableSpec
from backdrop.serve.messages import MAX_ROWS_PER_WRITE

SECURITY_SCHEMES = {"token": {"type": "http", "scheme": "bearer"}}

_AUTH_ERRORS = {
    401: "The token is missing or invalid",
    403: "The client's address or token does not have this access",
}
_BODY_ERRORS = {
    408: "Reading the body timed out",
    413: "The body's size or row count is over the limit",
    415: "The content type isn't application/json",
    422: "Invalid input. Nothing was stored",
    500: "The model failed on this request",
    503: "Overloaded, or the writer or its storage is unavailable. Send the same request again",
}
_ERROR_SCHEMA = {
    "type": "object",
    "properties": {"detail": {"type": "string"}},
    "required": ["detail"],
}


def build_operation_schema(
    body_schema: dict[str, Any] | None, requires_auth: bool, returns_text: bool
) -> dict[str, Any]:
    """Describe an operation's request body, security and error responses."""
    operation: dict[str, Any] = {}
    errors: dict[int, str] = {}
    if requires_auth:
        operation["security"] = [{"token": []}, {}]
        errors |= _AUTH_ERRORS
    if body_schema:
        operation["requestBody"] = {"required": True} | _describe_json_content(body_schema)
        errors |= _BODY_ERRORS
    responses = {
        str(status_code): {"description": description} | _describe_json_content(_ERROR_SCHEMA)
        for status_code, description in errors.items()
    }
    if returns_text:
        responses["200"] = {"content": {"text/plain": {"schema": {"type": "string"}}}}
    return operation | {"responses": responses}


def describe_query(model: type[BaseModel]) -> list[dict[str, Any]]:
    """Describe each field of `model` as an optional query parameter."""
    return [
        {"name": name, "in": "query", "required": False, "schema": schema}
        for name, schema in model.model_json_schema()["properties"].items()
    ]


def build_rows_schema(table: TableSpec) -> dict[str, Any]:
    """Describe a list of rows. A row may have other fields besides the standard columns."""
    properties: dict[str, dict[str, Any]] = {
        column.name: {
            "type": ["string", "number"] if column.is_required else ["string", "number", "null"],
            "examples": [column.example],
        }
        for column in table.columns
    }
    for column in table.columns:
        if isinstance(column.example, list):
            properties[column.name] |= {"type": ["array", "string"], "items": {"type": "number"}}
    required_names = [column.name for column in table.columns if column.is_required]
    row_schema = {"type": "object", "properties": properties, "required": required_names}
    return {"type": "array", "items": row_schema, "maxItems": MAX_ROWS_PER_WRITE}


def _describe_json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
