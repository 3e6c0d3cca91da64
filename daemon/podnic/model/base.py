"""What all objects share: immutability, camelCase on the wire, and Kubernetes metadata."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

GROUP = "podnic.io"
API_VERSION = f"{GROUP}/v1alpha1"
FINALIZER = f"{GROUP}/in-use"


def now() -> datetime:
    """Wall-clock time, for display and retention. No hold ever ends because of it."""
    return datetime.now(UTC)


class Model(BaseModel):
    """Keeps unknown keys, so that an older process does not erase what a newer one wrote."""

    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        alias_generator=to_camel,
        validate_by_name=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # Or pydantic would copy every default that is a model, at every parse.

    def replace(self, **changes: Any) -> Self:
        if not changes.keys() <= self.__dict__.keys():
            return self.model_copy(update=changes)
        # The same for fields, with far fewer calls. An ADD makes some twenty copies.
        copy, assign = object.__new__(type(self)), object.__setattr__
        assign(copy, "__dict__", self.__dict__ | changes)
        assign(copy, "__pydantic_fields_set__", self.__pydantic_fields_set__ | changes.keys())
        assign(copy, "__pydantic_extra__", self.__pydantic_extra__)
        assign(copy, "__pydantic_private__", self.__pydantic_private__)
        return copy

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Partial(Model):
    """The few fields that podnic reads of somebody else's type."""

    model_config = ConfigDict(extra="ignore")


class OwnerReference(Model):
    api_version: str = ""
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Metadata(Partial):
    name: str
    namespace: str = ""
    generate_name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Problem:
    """One fault in an object: the field's path, and what is wrong with how to fix it."""

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class Resource(Partial):
    """An object in the store.

    Parsing checks only the shape, so that a faulty object can still be read and given a
    condition. `problems` checks the meaning.
    """

    API_VERSION: ClassVar[str] = API_VERSION
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    NAMESPACED: ClassVar[bool] = False

    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def with_metadata(self, **changes: Any) -> Self:
        return self.replace(metadata=self.metadata.replace(**changes))

    def with_spec(self, **changes: Any) -> Self:
        return self.replace(spec=self.__dict__["spec"].replace(**changes))

    def with_status(self, **changes: Any) -> Self:
        return self.replace(status=self.__dict__["status"].replace(**changes))

    def problems(self) -> list[Problem]:
        return []

    def to_wire(self) -> dict[str, Any]:
        return {"apiVersion": self.API_VERSION, "kind": self.KIND, **super().to_wire()}


class Condition(Model):
    type: str
    """The aspect that this condition describes."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one CamelCase word."""
    message: str = ""
    """Why, and what to do about it."""
    last_transition_time: datetime | None = None
    """When the status last changed."""


def find_condition(conditions: tuple[Condition, ...], type: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type), None)


def without_condition(conditions: tuple[Condition, ...], type: str) -> tuple[Condition, ...]:
    return tuple(each for each in conditions if each.type != type)


def set_condition(
    conditions: tuple[Condition, ...], type: str, holds: bool, reason: str, message: str = ""
) -> tuple[Condition, ...]:
    """Return equal conditions if nothing changed, so that callers can skip the write."""
    status: Literal["True", "False"] = "True" if holds else "False"
    old = find_condition(conditions, type)
    since = old.last_transition_time if old and old.status == status else now()
    new = Condition(
        type=type, status=status, reason=reason, message=message, last_transition_time=since
    )
    return tuple(new if each is old else each for each in conditions) if old else (*conditions, new)
