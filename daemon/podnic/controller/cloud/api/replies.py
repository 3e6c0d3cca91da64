"""The fields that podnic reads of the cloud's replies. Others are ignored."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

NICID = Annotated[str, StringConstraints(to_lower=True, min_length=1)]


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {key: value for key, value in fields.items() if value is not None}
        return fields


class Outcome(Reply):
    ret_code: int
    message: str = ""


class NewNIC(Reply):
    nic_id: NICID
    private_ip: str = ""


class SeenNIC(NewNIC):
    nic_name: str = ""
    status: str
    instance_id: str = ""
    vxnet_id: str = ""
    role: int = 0

    @property
    def primary(self) -> bool:
        return self.role == 1

    @property
    def detached(self) -> bool:
        return self.status == "available"

    @property
    def attached(self) -> bool:
        """Neither this nor `detached` holds for a status that podnic does not know."""
        return self.status == "in-use" and bool(self.instance_id)


class Router(Reply):
    ip_network: str = ""
    manager_ip: str = ""


class SeenVxNet(Reply):
    vxnet_id: str
    router: Router = Router()


class Job(Reply):
    job_id: str
    status: str

    @property
    def succeeded(self) -> bool:
        return self.status == "successful"

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "done with failure")


class Started(Reply):
    job_id: Annotated[str, StringConstraints(min_length=1)]


class Created(Reply):
    nics: tuple[NewNIC]


class NICPage(Reply):
    nic_set: tuple[SeenNIC, ...] = ()
    total_count: int


class VxNetPage(Reply):
    vxnet_set: tuple[SeenVxNet, ...] = ()


class JobPage(Reply):
    job_set: tuple[Job, ...] = ()
