//! The service on every node: API balancer, virtual IP, pod routes and local volumes.
