"""Builds the console's pages."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter
from starlette.types import ASGIApp

from stockade_gateway.console.assessments import Assessments
from stockade_gateway.console.audit_pages import AuditPages, Records
from stockade_gateway.console.capacity_pages import HostPages, UsagePages
from stockade_gateway.console.control_pages import ControlPages
from stockade_gateway.console.egress_pages import Denials, EgressPages
from stockade_gateway.console.error_pages import ErrorPages
from stockade_gateway.console.resource_pages import ResourcePages
from stockade_gateway.console.sandbox_pages import SandboxPages
from stockade_gateway.console.viewers import Viewers
from stockade_gateway.wiring.graph import Gateway


def pages(g: Gateway) -> list[APIRouter]:
    viewers, log = Viewers(g.console_sessions, g.authenticator), g.audit_log
    records, denials = Records(log, g.orgs), Denials(log, g.policies, g.catalog)
    assessments = Assessments(g.tasks, log, g.evidence_reports)
    return [
        SandboxPages(viewers, g.catalog, g.metrics, log, denials, g.policies).routes(),
        ResourcePages(
            viewers, g.app_views, g.databases, g.grants, g.access_grants, g.registry, g.findings
        ).routes(),
        EgressPages(viewers, log, denials).routes(),
        AuditPages(viewers, log, records).routes(),
        ControlPages(viewers, log, g.evidence_reports, assessments, records).routes(),
        UsagePages(viewers, g.orgs, g.usage, g.history).routes(),
        HostPages(viewers, g.hosts, g.jobs, g.orgs, log).routes(),
    ]


def error_pages(g: Gateway) -> Callable[[ASGIApp], ASGIApp]:
    return partial(ErrorPages, Viewers(g.console_sessions, g.authenticator))
