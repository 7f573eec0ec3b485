"""gateway: the HTTP and gRPC faces over one set of use cases."""
