"""The annotations that podnic reads on pods, and those that it writes on pods and claims."""

from podnic.model.base import GROUP

POOL = f"{GROUP}/pool"
CLAIM = f"{GROUP}/claim"
EXISTING_CLAIM = f"{GROUP}/existing-claim"
IP = f"{GROUP}/ip"
RETAIN = f"{GROUP}/retain"
PLUG = f"{GROUP}/plug"
STANDBY = f"{GROUP}/standby"
PER_INTERFACE = (POOL, CLAIM, EXISTING_CLAIM, IP, RETAIN, PLUG, STANDBY)
COLOCATE_WITH = f"{GROUP}/colocate-with"
FAILOVER_WITH_VOLUMES = f"{GROUP}/failover-with-volumes"
PER_POD = (COLOCATE_WITH, FAILOVER_WITH_VOLUMES)

PREEMPTION = f"{GROUP}/preemption"
WOKEN_AT = f"{GROUP}/woken-at"
NOTES_ON_PODS = (PREEMPTION, WOKEN_AT)
"""What the controller writes on pods. Any other unknown key of the group fails a pod's ADD."""

PRIMARY_INTERFACE = "eth0"
"""The interface that a bare annotation applies to."""

POD_UID = f"{GROUP}/pod-uid"
"""On an unretained claim: the pod that it was made for. `spec.workload` has the pod's name."""
MADE_EARLY = f"{GROUP}/made-early"
"""On a claim that a daemon made before its pod's ADD, which may never come."""
LINK = f"{GROUP}/link"
"""On a retained claim that is named after them: the CNI network and the interface, with a slash."""
BOUND = f"{GROUP}/bound"
"""On a retained claim: its pools, addresses and MAC, which it asks for if it loses its status."""
TRANSFERRED_FROM = f"{GROUP}/transferred-from"
"""On a claim that `podnic transfer` gives addresses: their last claim, as NAMESPACE/NAME/UID."""
WORKLOAD = f"{GROUP}/workload"
"""On an unretained claim and an Allocation, where a pool has a `reuseDelay`: KIND/NAME."""

HOSTNIC_VXNET = "hostnic.network.kubesphere.io/vxnet"
HOSTNIC_IP = "hostnic.network.kubesphere.io/ip"
HOSTNIC_IP_LIST = "cni.projectcalico.org/ipAddrs"

MIGRATED_FROM = f"{GROUP}/migrated-from"
"""On a pool whose live addresses have all been adopted. From then on it is the user's to edit."""
WHEREABOUTS_NETWORK = f"{GROUP}/whereabouts-network"
"""On a pool that serves configs of the type `whereabouts`: their `network_name`, often empty."""
