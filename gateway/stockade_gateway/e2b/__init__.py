"""The API that E2B's SDKs speak, as a face over the gateway's use cases."""
