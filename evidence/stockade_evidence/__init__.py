"""The audit log's formats and its offline verifier.

auditd writes with the same modules that an auditor reads with. Nothing here touches the network.
"""
