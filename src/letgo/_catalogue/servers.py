"""The packages and modules whose loops answer requests until they are stopped."""

SERVER_MODULES = (
    "aiohttp.web.",
    "daphne.",
    "granian.",
    "grpc._server.",
    "gunicorn.",
    "hypercorn.",
    "sanic.",
    "socketserver.",
    "uvicorn.",
    "waitress.",
)
