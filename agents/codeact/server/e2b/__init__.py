"""Translates the calls of E2B's SDKs into those of a `Sandbox`.

Its API has the routes that take a tenant's token, in `api.py`. The others take one sandbox's own
access token: `code.py`, `commands.py` and `files.py`.
"""
