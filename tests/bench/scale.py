"""Whether podnic's costs stay flat as a cluster grows, on a real kube-apiserver and etcd."""

from tests.bench import scale_allocators, scale_controller, scale_traffic


def run(progress):
    parts = (scale_allocators, scale_traffic, scale_controller)
    return [figure for part in parts for figure in part.run(progress)]
