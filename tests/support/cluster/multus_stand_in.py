"""A CNI plugin that makes the calls which Multus's thin plugin makes, from the same config.

Like CRI-O, it also sends each delegate a CHECK after the ADDs, and fails the pod on an error.
"""

import json
import os
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

config = json.load(sys.stdin)
arguments = dict(pair.split("=") for pair in os.environ.get("CNI_ARGS", "").split(";") if pair)
saved = Path("/var/lib/cni/multus", os.environ.get("CNI_CONTAINERID", ""))


def api(path, patch=None):
    kubeconfig = json.loads(Path(config["kubeconfig"]).read_text())
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    tls.load_cert_chain(user["client-certificate"], user["client-key"])
    request = urllib.request.Request(cluster["server"] + path)
    if patch:
        request.method, request.data = "PATCH", json.dumps(patch).encode()
        request.add_header("Content-Type", "application/merge-patch+json")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    return json.load(opener.open(request, timeout=30))


def selected(text, namespace):
    if text.startswith("["):
        return [{"namespace": namespace, **each} for each in json.loads(text)]
    return [{"namespace": namespace, "name": name.strip()} for name in text.split(",") if name]


def with_config(selection):
    name = selection["name"]
    root = f"/apis/k8s.cni.cncf.io/v1/namespaces/{selection['namespace']}"
    found = json.loads(api(f"{root}/network-attachment-definitions/{name}")["spec"]["config"])
    return selection | {"config": {"name": name, **found}}


def call(verb, network):
    whole, plugins = network["config"], network["config"].get("plugins", [network["config"]])
    env = os.environ | {"CNI_COMMAND": verb, "CNI_IFNAME": network["interface"]}
    if "ips" in network:
        env["CNI_ARGS"] += f";IP={','.join(network['ips'])}"
    for plugin in reversed(plugins) if verb == "DEL" else plugins:
        stdin = plugin | {key: whole[key] for key in ("name", "cniVersion")}
        stdin |= {"prevResult": network["result"]} if "result" in network else {}
        program = f"/opt/cni/bin/{plugin['type']}"
        done = subprocess.run(program, input=json.dumps(stdin), env=env, stdout=-1, text=True)
        if done.returncode and verb != "DEL":
            delete()
            print(done.stdout)
            sys.exit(1)
        if verb == "ADD":
            network["result"] = json.loads(done.stdout)


def move_default_route(networks, chosen):
    commands = f"route del default\nroute add default via {chosen['default-route'][0]}"
    inside = ["nsenter", f"--net={os.environ['CNI_NETNS']}"]
    batch = f"{commands} dev {chosen['interface']}"
    subprocess.run([*inside, "ip", "-batch", "-"], input=batch, text=True, check=True)
    for result in (each["result"] for each in networks if each is not chosen):
        result["routes"] = [r for r in result.get("routes", ()) if r["dst"] != "0.0.0.0/0"]


def status_of(network):
    name = network.get("name") and f"{network['namespace']}/{network['name']}"
    return {
        "name": name or network["config"]["name"],
        "interface": network["interface"],
        "ips": [each["address"].partition("/")[0] for each in network["result"]["ips"]],
        "default": network["interface"] == "eth0",
    }


def add():
    namespace = arguments["K8S_POD_NAMESPACE"]
    path = f"/api/v1/namespaces/{namespace}/pods/{arguments['K8S_POD_NAME']}"
    asked = api(path)["metadata"].get("annotations", {})
    default = selected(asked.get("v1.multus-cni.io/default-network", ""), "kube-system")
    first = with_config(default[0]) if default else {"config": config["delegates"][0]}
    others = map(with_config, selected(asked.get("k8s.v1.cni.cncf.io/networks", ""), namespace))
    networks = [first | {"interface": "eth0"}]
    networks += [{"interface": f"net{n}", **each} for n, each in enumerate(others, start=1)]
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.write_text(json.dumps(networks))
    for network in networks:
        call("ADD", network)
    for network in (each for each in networks if "default-route" in each):
        move_default_route(networks, network)
    for network in networks:
        if "podnic" in json.dumps(network["config"]):
            call("CHECK", network)
    status = json.dumps(list(map(status_of, networks)))
    api(
        f"{path}/status",
        {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": status}}},
    )
    print(json.dumps(networks[0]["result"]))


def delete():
    for network in reversed(json.loads(saved.read_text()) if saved.is_file() else []):
        call("DEL", network)


{"ADD": add, "DEL": delete}[os.environ["CNI_COMMAND"]]()
