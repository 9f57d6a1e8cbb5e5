"""A real one-node Kubernetes cluster, in namespaces and cgroups of its own."""
