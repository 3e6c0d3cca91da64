"""The config.yaml that QingCloud's own tools read. No message here quotes a value: one is a key."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from podnic.model.errors import InvalidRequest

_WORD = r"^[!-~]+$"
_HOST = r"^([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])$"
_KEY = re.compile(r"[A-Za-z0-9_-]+")
_NULLS = ("", "~", "null", "Null", "NULL")


class Config(BaseModel):
    """A field's description is what to tell somebody who got it wrong."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    qy_access_key_id: str = Field(pattern=_WORD, repr=False, description="the access key's id")
    qy_secret_access_key: str = Field(pattern=_WORD, repr=False, description="the key's secret")
    zone: str = Field(pattern=r"^[-\w]+$", description="the VMs' zone or region, such as pek3")
    host: str = Field(
        default="api.qingcloud.com", pattern=_HOST, description="a host name without scheme or port"
    )
    protocol: Annotated[
        Literal["https", "http"], BeforeValidator(lambda text: str(text).lower())
    ] = Field(default="https", description="https or http")
    port: int | None = Field(default=None, ge=1, le=65535, description="a port, such as 443")
    uri: str = Field(default="/iaas/", pattern=r"^/[-\w/]*$", description="a path, such as /iaas/")
    connection_retries: int = Field(default=2, ge=0, description="a whole number, such as 3")
    connection_timeout: float = Field(
        default=30, gt=0, allow_inf_nan=False, description="a number of seconds, such as 30"
    )
    requests_per_hour: int = Field(
        default=2000, ge=100, description="this cluster's share of the quota, at least 100"
    )

    @property
    def url(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{self.protocol}://{self.host}{port}{self.uri}"


def load_config(path: Path) -> Config:
    try:
        content = path.expanduser().read_bytes()
    except OSError as error:
        raise InvalidRequest(
            f"cannot read {path}: {error.strerror}",
            fix="give --qingcloud-config the cloud's config.yaml",
        ) from None
    try:
        return Config.model_validate(_settings(content))
    except ValidationError as error:
        faults = "; ".join(_advice(str(each["loc"][0]), each["type"]) for each in error.errors())
        raise InvalidRequest(f"{path}: {faults}") from None
    except ValueError as error:
        raise InvalidRequest(f"{path}: {error}") from None


def _advice(field: str, fault: str) -> str:
    state = "missing" if fault == "missing" else "not valid"
    return f"{field} is {state}, set it to {Config.model_fields[field].description}"


@lru_cache(maxsize=1)  # The file is read before every round, and seldom changes.
def _settings(content: bytes) -> dict[str, Any]:
    """The top-level keys with their values as text, so that a key of digits stays as written."""
    settings: dict[str, Any] = {}
    for key, node in _entries(content):
        value = node.value.strip() if isinstance(node, yaml.ScalarNode) else node.value
        name, line = str(key.value).strip(), key.start_mark.line + 1
        if name not in Config.model_fields:
            _refuse_misspelling(name, line)
        elif value not in _NULLS and settings.setdefault(name, value) != value:
            raise ValueError(f"line {line} sets {name} a second time; keep one")
    return settings


def _refuse_misspelling(name: str, line: int) -> None:
    """Ignoring `Host` would send a private cloud's requests to the public one."""
    snake = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    if _KEY.fullmatch(name) and snake in Config.model_fields:
        raise ValueError(f"line {line} has {name}; write {snake}")


def _entries(content: bytes) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        documents = [each for each in yaml.compose_all(content, yaml.BaseLoader) if each.value]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not YAML; write key: 'value', without tabs") from None
    except yaml.YAMLError:
        raise ValueError("this is not plain text; save it as UTF-8") from None
    if not all(isinstance(each, yaml.MappingNode) for each in documents):
        raise ValueError("expected lines such as qy_access_key_id: '...'")
    return [entry for document in documents for entry in document.value]
