"""Durable volumes: on a host while a sandbox has them, sealed in object storage otherwise."""
