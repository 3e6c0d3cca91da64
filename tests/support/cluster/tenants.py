"""Objects for a lab cluster, and ways to watch what becomes of them."""

import http.client
import secrets

from podnic.lab.cluster import images, wiring
from podnic.lab.cluster.deployment import Deployment
from tests.support.tools import REPOSITORY
from tests.support.waiting import eventually

ROLES = REPOSITORY / "packaging" / "rbac"
PATIENCE = 150


def deploy(cluster, daemon_flags=(), controller_flags=()):
    """Install podnic, start it, and wait until the nodes are Ready."""
    podnic = Deployment(cluster, ROLES)
    podnic.start(daemon_flags, controller_flags)
    return podnic


def manifest(api_version, kind, name, spec, **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def podnic_object(kind, name, **spec):
    return manifest("podnic.io/v1alpha1", kind, name, spec)


def lab_pool(name, block, vxnet="lan", size=250, **spec):
    """The addresses 10.77.`block`.1 and up, in the nodes' subnet."""
    ranges = [{"startIP": f"10.77.{block}.1", "endIP": f"10.77.{block}.{size}"}]
    spec = {"subnet": wiring.SUBNET, "gateway": wiring.GATEWAY, "ranges": ranges, **spec}
    given = {key: value for key, value in spec.items() if value is not None}
    return podnic_object("IPPool", name, vxnet=vxnet, **given)


def template(app, wishes=None, node=None, container=None, **spec):
    """A web server. `wishes` are podnic's annotations without their prefix."""
    annotations = {f"podnic.io/{key}": value for key, value in (wishes or {}).items()}
    spec = {
        "containers": [{"name": "web", "image": images.WEB, **(container or {})}],
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        **({"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}),
        **spec,
    }
    return {"metadata": {"labels": {"app": app}, "annotations": annotations}, "spec": spec}


def pod(name, wishes=None, **options):
    made = template(name, wishes, **options)
    return manifest("v1", "Pod", name, made["spec"], **made["metadata"])


def workload(kind, name, wishes=None, spec=None, **options):
    """A StatefulSet, Deployment or DaemonSet. `spec` goes into its own spec."""
    own = {
        "selector": {"matchLabels": {"app": name}},
        "template": template(name, wishes, **options),
    }
    if kind == "StatefulSet":
        own["podManagementPolicy"] = "Parallel"
    return manifest("apps/v1", kind, name, {**own, **(spec or {})})


def address_of(pod):
    return pod["status"]["podIP"]


def node_of(pod):
    return pod["spec"]["nodeName"]


def uid_of(item):
    return item["metadata"]["uid"]


def is_ready(pod):
    conditions = {item["type"]: item["status"] for item in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def who(source, address, port=8080, timeout=2):
    """Fetch from a machine or sandbox: (the pod that answered, the caller it saw), or None."""
    connection = http.client.HTTPConnection(address, port, timeout=timeout)
    try:
        with source.entered():
            connection.connect()
        connection.request("GET", "/cgi-bin/who")
        name, caller = connection.getresponse().read().decode().split()
    except (OSError, http.client.HTTPException, ValueError):
        return None
    finally:
        connection.close()
    return name, caller.strip("[]").removeprefix("::ffff:")


def soon(condition, timeout=PATIENCE, interval=0.2):
    return eventually(condition, timeout, interval=interval)


class Tenant:
    """A new namespace, and its pods, claims and events."""

    def __init__(self, cluster, name="", **metadata):
        self.cluster, self.api = cluster, cluster.api
        self.name = name or f"t{secrets.token_hex(3)}"
        metadata = {"name": self.name, **metadata}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        soon(lambda: self.get("ServiceAccount", "default"))

    def apply(self, *items):
        for item in items:
            self.api.apply(item, self.name)

    def get(self, kind, name):
        return self.api.get(kind, name, self.name)

    def items(self, kind, **selectors):
        return self.api.items(kind, self.name, **selectors)

    def patch(self, kind, name, change):
        return self.api.patch(kind, name, change, self.name)

    def delete(self, kind, name, **options):
        self.api.delete(kind, name, self.name, **options)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, **options)

    def ready(self, name, after=None, **waiting):
        """Wait for the pod to be Ready. With `after`, for that pod's successor."""

        def found():
            current = self.get("Pod", name)
            is_new = current and not (after and uid_of(after) == uid_of(current))
            assert is_new, f"there is no new pod {name}"
            assert is_ready(current), f"{name} is not Ready: {self.events(name)}"
            return current

        return soon(found, **waiting)

    def all_ready(self, app, count, after=()):
        """Wait until the app has just `count` pods, all Ready, and none of them among `after`."""

        def found():
            pods = self.items("Pod", labels=f"app={app}")
            new = [each for each in pods if uid_of(each) not in map(uid_of, after)]
            ready = len(pods) == len(new) == count and all(map(is_ready, pods))
            assert ready, f"{app} has not {count} new Ready pods: {self.events()}"
            return pods

        return soon(found)

    def gone(self, kind, name):
        soon(lambda: self.get(kind, name) is None)

    def events(self, name=""):
        """The messages of the warnings about an object, or about all."""
        fields = "type=Warning" + (f",involvedObject.name={name}" if name else "")
        return [event["message"] for event in self.items("Event", fields=fields)]

    def warning(self, name, *words):
        """Wait for a warning about the object that has all these words."""

        def found():
            messages = self.events(name)
            matching = [text for text in messages if all(word in text for word in words)]
            assert matching, f"no event of {name} has {words}: {messages}"
            return matching[0]

        return soon(found)
