A, B = "token-of-a", "token-of-b"
TENANTS = {"a": {"token": A}, "b": {"token": B}}


def sdk_variables(server, token=None):
    """With these, no SDK knows an address of E2B's own."""
    return {
        "E2B_API_URL": server.url,
        "E2B_SANDBOX_URL": server.url,
        "E2B_API_KEY": token or server.token,
        "E2B_DOMAIN": "localhost",
    }


def point_sdks_at(server, monkeypatch):
    for name, value in sdk_variables(server).items():
        monkeypatch.setenv(name, value)
