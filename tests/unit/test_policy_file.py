import pytest

from codeact import Policy, PolicyError

TEXT = """\
version = 1
memory = "1 GiB"  # é
allow_hosts = ["api.test"]

[read_paths]
"/data" = "vault"

[credentials."api.test"]
Authorization = "Bearer ${API_TOKEN}"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(data):
        (tmp_path / "policy.toml").write_bytes(data)
        return Policy.load(tmp_path / "policy.toml")

    monkeypatch.setenv("API_TOKEN", "canary")
    return load


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("memory", "Memory").replace("allow_hosts", "ALLOW-HOSTS").encode(),
        TEXT.removeprefix("version = 1").encode(),
    ],
    ids=["clean", "BOM", "UTF-16 and CRLF", "CR", "other case", "no version"],
)
def test_a_file_as_people_save_it(load, tmp_path, data):
    assert load(data) == Policy(
        memory="1g",
        allow_hosts=["api.test"],
        read_paths={"/data": tmp_path / "vault"},
        credentials={"api.test": {"Authorization": "Bearer canary"}},
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"memroy = '1g'", "no field 'memroy'. Did you mean 'memory'"),
        (b"memory = 512m", "not valid TOML.*line 1.*quotes"),
        (b"memory = '1g'\nMEMORY = '2g'", "given twice"),
        (b"", "empty"),
        (b"a." * 50_000 + b"a = 1", "dotted parts"),
        (b"env = { " + b"'a' . " * 20_000 + b"a = 1 }", "dotted parts"),
        ("cpus =\xa01".encode(), "non-breaking"),
        (b"version = 2", "Upgrade codeact"),
        (b"self = 1", "no field 'self'"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        (TEXT.replace("API_TOKEN", "UNSET").encode(), "UNSET is not set"),
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_mistake_names_the_file_and_the_cause(load, data, message):
    with pytest.raises(PolicyError, match=f"policy.toml: .*{message}"):
        load(data)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('[credentials.api.test]\nX-Key = "k"', "in quotes"),
        ('[credentials."api.test"]\nX-Key = "Bearer $TOKEN"', r"\$\{TOKEN\}, with braces"),
    ],
)
def test_slips_in_credentials(tmp_path, monkeypatch, text, remedy):
    monkeypatch.setenv("TOKEN", "canary")
    (path := tmp_path / "policy.toml").write_text(f'allow_hosts = ["api.test"]\n{text}')
    with pytest.raises(PolicyError, match=remedy):
        Policy.load(path)
