"""The read-only calls that make grpcurl a debugger."""

import time
from importlib.metadata import version

import grpc

from podnic.model.attachment import Attachment
from podnic.model.errors import PodnicError
from podnic.node.context import Context
from podnic.node.doctor.diagnosis import diagnose
from podnic.node.recovery.reconciler import Reconciler
from podnic.node.settings import Settings
from podnic.node.status.reporter import StatusReporter
from podnic.providers.device import DeviceProvider
from podnic_api.v1 import node_pb2 as api
from podnic_api.v1 import node_pb2_grpc


class InspectService(node_pb2_grpc.InspectServicer):
    def __init__(
        self,
        settings: Settings,
        context: Context,
        devices: DeviceProvider,
        reconciler: Reconciler,
        reporter: StatusReporter,
    ) -> None:
        self._settings = settings
        self._context = context
        self._devices = devices
        self._reconciler = reconciler
        self._reporter = reporter

    def GetInfo(self, request: api.GetInfoRequest, context: grpc.ServicerContext) -> api.Info:
        settings = self._settings
        return api.Info(
            node=settings.node,
            version=version("podnic"),
            store=self._context.store.url,
            state_dir=str(settings.state_dir),
            cni_conf_dir=str(settings.cni_conf_dir or ""),
            instance_id=self._reporter.instance_id,
        )

    def ListAttachments(
        self, request: api.ListAttachmentsRequest, context: grpc.ServicerContext
    ) -> api.ListAttachmentsReply:
        records = sorted(self._context.journal.records(), key=lambda record: record.key)
        return api.ListAttachmentsReply(attachments=map(_describe, records))

    def ListDevices(
        self, request: api.ListDevicesRequest, context: grpc.ServicerContext
    ) -> api.ListDevicesReply:
        users = {
            record.nic.host.name: f"pod {record.log_fields()['pod'] or record.container_id}"
            for record in self._context.journal.records()
            if record.nic and record.nic.host
        }
        try:
            vxnets = self._context.cache.catalog().vxnets.values()
            found = [
                api.Device(
                    vxnet=vxnet.name,
                    name=device.name,
                    mac=device.mac,
                    pci_address=device.pci_address,
                    state=device.state,
                    detail=users.get(device.name, device.detail),
                )
                for vxnet in vxnets
                if vxnet.spec.device and not vxnet.problems()
                for device in self._devices.devices(vxnet)
            ]
        except PodnicError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return api.ListDevicesReply(devices=found)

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
                for add in self._context.waiting.waiting()
            ]
        )

    def Diagnose(
        self, request: api.DiagnoseRequest, context: grpc.ServicerContext
    ) -> api.DiagnoseReply:
        findings = diagnose(self._context, self._reconciler)
        return api.DiagnoseReply(findings=[api.Finding(**each._asdict()) for each in findings])


def _describe(record: Attachment) -> api.Attachment:
    nic = record.nic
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
        provider=nic.provider if nic else "",
        device=nic.host.name if nic and nic.host else "",
    )
