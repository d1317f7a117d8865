"""The files in which programs usually keep keys and passwords."""

import os
import re

_FOLDERS = r"""
    \.ssh | \.gnupg | \.aws | \.azure | \.kube | \.oci | \.password-store | \.secrets
  | \.config/(gcloud|gh|glab-cli|rclone|op|sops|doctl) | share/keyrings
"""
_FILES = r"""
    \.env | \.env[._-](?!(.*\.)?(example|sample|template|dist)$)[^/]+ | \.env~ | [^/]+\.env
  | \.envrc | \.flaskenv | \.dev\.vars | \.renviron | \.secrets
  | [._]netrc | \.git-credentials | git/credentials | \.gitcookies | \.hg/hgrc
  | \.npmrc | \.yarnrc\.yml | \.pypirc | pip\.conf | \.(gem|cargo)/credentials(\.toml)?
  | \.pgpass | \.my\.cnf | \.mylogin\.cnf | \.htpasswd | \.s3cfg | \.boto | \.databrickscfg
  | \.docker/config\.json | \.dockercfg | containers/auth\.json | kubeconfig | [^/]+\.kubeconfig
  | \.vault-token | \.terraformrc | credentials\.tfrc\.json | [^/]+\.tfstate(\.backup)?
  | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(p12|pfx|ppk|jks|keystore|kdbx) | master\.key
  | \.?(secrets|credentials)\.(json|toml|ya?ml)
  | (client[_-]secret|service[_-]?account)[^/]*\.json | application_default_credentials\.json
  | kaggle\.json | \.?huggingface/(token|stored_tokens) | \.codex/auth\.json | \.claude\.json
  | [^/]*firebase-adminsdk[^/]*\.json | token\.json | terraform\.tfvars | \.m2/settings\.xml
  | \.?mcp\.json | claude_desktop_config\.json | \.(bash|zsh|python|psql|mysql)_history
"""
_is_folder_name = re.compile(_FOLDERS, re.VERBOSE).fullmatch
_is_file_name = re.compile(_FILES, re.VERBOSE).fullmatch

# Certificates, presentations and data have such names too, so their content decides.
_may_be_key = re.compile(r".+\.(pem|key)|id_(rsa|dsa|ecdsa|ed25519).+|.+[_-](key|rsa)").fullmatch
_PRIVATE_KEY = b"PRIVATE KEY-----"
_SEARCHED_BYTES = 1 << 16


def holds_credentials(path: str, *, is_folder: bool) -> bool:
    """`path` is absolute, and on the host."""
    *_, folder, name = path.lower().rsplit("/", 2)
    matches = _is_folder_name if is_folder else _is_file_name
    if matches(name) or matches(f"{folder}/{name}"):
        return True
    return bool(_may_be_key(name)) and _has_private_key(path)


def _has_private_key(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _PRIVATE_KEY in file.read(_SEARCHED_BYTES)
    except PermissionError:
        return True
