"""Recognises the files that usually hold credentials, by their names."""

import re
from fnmatch import translate

CREDENTIAL_NAMES = (
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".dev.vars", ".flaskenv"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd", ".git-credentials", ".vault-token"),
    *("credentials", ".credentials", "credentials.json", "client_secret*.json", "service[-_]account*.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", ".secrets", "kubeconfig"),
    *("*.tfstate", "*.tfstate.backup", "*.tfvars"),
)
CREDENTIAL_FOLDERS = frozenset((".aws", ".azure", ".docker", ".gnupg", ".kube", ".ssh"))
"""Every file in these folders counts as a credential file."""
DEPENDENCY_FOLDERS = frozenset((".venv", "node_modules", "site-packages"))
"""No file in these folders counts. Installed packages hold public certificates and test keys that programs need."""

_NAME = re.compile("|".join(map(translate, CREDENTIAL_NAMES)), re.IGNORECASE)
_PUBLIC = re.compile(r"[._-](example|sample|template|dist)(\.\w+)?$|\.pub$", re.IGNORECASE)


def is_credential_file(path: str) -> bool:
    """Whether a file with this path, relative to its project, usually holds credentials."""
    *folders, name = path.lower().split("/")
    if _PUBLIC.search(name) or not DEPENDENCY_FOLDERS.isdisjoint(folders):
        return False
    return bool(_NAME.match(name)) or not CREDENTIAL_FOLDERS.isdisjoint(folders)
