//! Local machines: namespaces, cgroups and their network.
