"""A real Kubernetes cluster of two nodes, in namespaces and cgroups of its own."""
