"""The read-only calls that make grpcurl a debugger."""

import time
from dataclasses import asdict, dataclass
from importlib.metadata import version

import grpc

from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.node.attach.journal import Journal
from podnic.node.attach.waiting import WaitingRoom
from podnic.node.cache import Cache
from podnic.node.doctor.diagnosis import Diagnosis
from podnic.node.settings import Settings
from podnic.node.status.reporter import StatusReporter
from podnic.providers.registry import Providers, describe_nic
from podnic_api.v1 import node_pb2 as api
from podnic_api.v1 import node_pb2_grpc


@dataclass(frozen=True)
class InspectService(node_pb2_grpc.InspectServicer):
    settings: Settings
    cache: Cache
    journal: Journal
    waiting: WaitingRoom
    providers: Providers
    diagnosis: Diagnosis
    reporter: StatusReporter

    def GetInfo(self, request: api.GetInfoRequest, context: grpc.ServicerContext) -> api.Info:
        settings = self.settings
        return api.Info(
            node=settings.node,
            version=version("podnic"),
            store=self.cache.store.url,
            state_dir=str(settings.state_dir),
            cni_conf_dir=str(settings.cni_conf_dir or ""),
            instance_id=self.reporter.instance_id,
        )

    def ListAttachments(
        self, request: api.ListAttachmentsRequest, context: grpc.ServicerContext
    ) -> api.ListAttachmentsReply:
        records = sorted(self.journal.records(), key=lambda record: record.key)
        return api.ListAttachmentsReply(attachments=map(_describe, records))

    def ListDevices(
        self, request: api.ListDevicesRequest, context: grpc.ServicerContext
    ) -> api.ListDevicesReply:
        users = {
            record.nic.host.name: f"pod {record.log_fields()['pod'] or record.container_id}"
            for record in self.journal.records()
            if record.nic and record.nic.host
        }
        reply = api.ListDevicesReply()
        try:
            for vxnet in self.cache.catalog().vxnets.values():
                for nic in [] if vxnet.problems() else self.providers.serving(vxnet).devices(vxnet):
                    shown = asdict(nic) | {"detail": users.get(nic.name, nic.detail)}
                    reply.devices.add(vxnet=vxnet.name, **shown)
        except PodnicError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return reply

    def ListWaiting(
        self, request: api.ListWaitingRequest, context: grpc.ServicerContext
    ) -> api.ListWaitingReply:
        return api.ListWaitingReply(
            waiting=[
                api.Waiting(
                    container_id=add.key.container_id,
                    interface=add.key.interface,
                    pod=add.pod,
                    claim=add.claim,
                    reason=add.reason,
                    waited_seconds=time.monotonic() - add.began,
                )
                for add in self.waiting.waiting()
            ]
        )

    def Diagnose(
        self, request: api.DiagnoseRequest, context: grpc.ServicerContext
    ) -> api.DiagnoseReply:
        findings = self.diagnosis.diagnose()
        return api.DiagnoseReply(findings=[api.Finding(**each._asdict()) for each in findings])


def _describe(record: Attachment) -> api.Attachment:
    return api.Attachment(
        container_id=record.container_id,
        interface=record.interface,
        network=record.network,
        pod=record.log_fields()["pod"],
        claim=str(record.claim.key),
        epoch=record.claim.status.epoch,
        addresses=record.claim.status.addresses,
        mac=record.mac,
        netns=record.sandbox.path if record.sandbox else "",
        phase=record.phase,
        **describe_nic(record.nic),
    )
