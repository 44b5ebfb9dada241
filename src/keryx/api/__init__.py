"""The HTTP door: `/v1`, with OpenAPI."""

from keryx.api._app import create_app, error_response

__all__ = ["create_app", "error_response"]
