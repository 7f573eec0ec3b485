"""The audit log as tenants and operators reach it. auditd does the work; this decides whose log it is."""
