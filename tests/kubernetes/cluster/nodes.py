"""The cluster's two nodes."""

from typing import NamedTuple


class Node(NamedTuple):
    name: str
    address: str
    pod_range: str


# Shares its network with the control plane and the tests, so it can reach their servers.
MAIN = Node("main", "10.200.0.1", "10.201.0.0/24")
# Takes only the pods that tolerate SPARE_TAINT, so that a test can cut it off while others run.
SPARE = Node("spare", "10.200.0.2", "10.201.1.0/24")
SPARE_TAINT = "sandgate.test/spare"

# The nftables table, in the main node's network, with which a test cuts the spare node off.
PARTITION_TABLE = "partition"
