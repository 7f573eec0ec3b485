"""What the gateway serves: its HTTP routes and its gRPC services."""

from functools import cache, partial
from typing import Annotated

import grpc.aio
from fastapi import FastAPI
from pydantic import Field

from stockade_gateway.apps import routes as apps_routes
from stockade_gateway.apps.proxy import AppProxy
from stockade_gateway.audit import admin_routes as audit_admin_routes
from stockade_gateway.audit import change_routes as audit_change_routes
from stockade_gateway.audit import routes as audit_routes
from stockade_gateway.audit import witness_routes as audit_witness_routes
from stockade_gateway.console import routes as console_routes
from stockade_gateway.console import sign_in_routes as console_sign_in_routes
from stockade_gateway.databases import routes as databases_routes
from stockade_gateway.deletions import routes as deletions_routes
from stockade_gateway.e2b import code_routes as e2b_code_routes
from stockade_gateway.e2b import file_routes as e2b_file_routes
from stockade_gateway.e2b import filesystem_routes as e2b_filesystem_routes
from stockade_gateway.e2b import process_routes as e2b_process_routes
from stockade_gateway.e2b import refusals as e2b_refusals
from stockade_gateway.e2b import sandbox_routes as e2b_sandbox_routes
from stockade_gateway.e2b import snapshot_routes as e2b_snapshot_routes
from stockade_gateway.e2b import template_listing as e2b_template_listing
from stockade_gateway.e2b import template_routes as e2b_template_routes
from stockade_gateway.e2b import volume_routes as e2b_volume_routes
from stockade_gateway.egress import routes as egress_routes
from stockade_gateway.egress.model import EgressChoice
from stockade_gateway.evidence import poam_routes as evidence_poam_routes
from stockade_gateway.evidence import routes as evidence_routes
from stockade_gateway.grants import routes as grants_routes
from stockade_gateway.guests import command_routes as guests_command_routes
from stockade_gateway.guests import console_routes as guests_console_routes
from stockade_gateway.guests import file_routes as guests_file_routes
from stockade_gateway.guests import ssh_routes as guests_ssh_routes
from stockade_gateway.hosts import health_routes as hosts_health_routes
from stockade_gateway.hosts import routes as hosts_routes
from stockade_gateway.http import unsupported
from stockade_gateway.http.app import build_app
from stockade_gateway.identity import routes as identity_routes
from stockade_gateway.identity import usage_routes as identity_usage_routes
from stockade_gateway.identity.dependencies import any_key
from stockade_gateway.identity.early_refusal import EarlyRefusal
from stockade_gateway.ingress import routes as ingress_routes
from stockade_gateway.interpreter import routes as interpreter_routes
from stockade_gateway.keys import routes as keys_routes
from stockade_gateway.rpc.audit import AuditServicer
from stockade_gateway.rpc.authentication import Callers
from stockade_gateway.rpc.databases import DatabaseServicer
from stockade_gateway.rpc.deletions import DeletionServicer
from stockade_gateway.rpc.egress import EgressServicer
from stockade_gateway.rpc.evidence import EvidenceServicer
from stockade_gateway.rpc.generations import GenerationServicer
from stockade_gateway.rpc.grants import GrantServicer
from stockade_gateway.rpc.guests import CommandServicer, FileServicer
from stockade_gateway.rpc.identity import IdentityServicer
from stockade_gateway.rpc.ingress import PortServicer
from stockade_gateway.rpc.interpreter import InterpreterServicer
from stockade_gateway.rpc.keys import EncryptionServicer
from stockade_gateway.rpc.limits import RequestBounds
from stockade_gateway.rpc.metrics import MetricsServicer
from stockade_gateway.rpc.sandboxes import SandboxServicer
from stockade_gateway.rpc.templates import TemplateServicer
from stockade_gateway.rpc.volumes import VolumeServicer
from stockade_gateway.sandboxes import routes as sandboxes_routes
from stockade_gateway.sandboxes import snapshot_routes as sandboxes_snapshot_routes
from stockade_gateway.sandboxes.requests import SandboxRequest
from stockade_gateway.sandboxes.sizes import SizeRequest
from stockade_gateway.secrets import routes as secrets_routes
from stockade_gateway.sign_in import routes as sign_in_routes
from stockade_gateway.templates import build_routes as templates_build_routes
from stockade_gateway.templates import finding_routes as templates_finding_routes
from stockade_gateway.templates import routes as templates_routes
from stockade_gateway.volumes import routes as volumes_routes
from stockade_gateway.volumes.requests import MAX_PER_SANDBOX, Mount
from stockade_gateway.wiring import console
from stockade_gateway.wiring.graph import Gateway
from stockade_gateway.wiring.schema import completed
from stockade_protos.gateway.v1 import (
    audit_pb2_grpc,
    database_pb2_grpc,
    deletion_pb2_grpc,
    egress_pb2_grpc,
    encryption_pb2_grpc,
    evidence_pb2_grpc,
    generation_pb2_grpc,
    grant_pb2_grpc,
    guest_pb2_grpc,
    identity_pb2_grpc,
    interpreter_pb2_grpc,
    metrics_pb2_grpc,
    port_pb2_grpc,
    sandbox_pb2_grpc,
    template_pb2_grpc,
    volume_pb2_grpc,
)
from stockade_services.serving import Server


class NewSandbox(SizeRequest, SandboxRequest):
    egress: EgressChoice | None = Field(
        None, description="A policy's name, or a policy for this sandbox. By default, the org's default."
    )
    volumes: Annotated[list[Mount], Field(max_length=MAX_PER_SANDBOX)] | None = Field(
        None, description="Volumes to attach at its start."
    )


def app_of(g: Gateway) -> FastAPI:
    # Routes are tried in order, so the busiest come first.
    routers = [
        guests_command_routes.routes(g.commands, g.settings),
        sandboxes_routes.routes(g.sandboxes, g.reconciler, g.hooks, NewSandbox),
        guests_file_routes.routes(g.files, g.folders, g.settings),
        interpreter_routes.routes(g.contexts, g.settings),
        e2b_template_listing.routes(g.registry, g.rollout, g.tags),
        e2b_refusals.routes(),
        e2b_sandbox_routes.routes(
            g.sandboxes,
            g.power,
            g.copies,
            g.snapshots,
            g.access,
            g.metrics,
            g.policies,
            g.sandbox_egress,
            g.own_secrets,
            g.tokens,
            g.settings.ingress,
        ),
        e2b_snapshot_routes.routes(g.catalog, g.copies, g.snapshots),
        e2b_process_routes.routes(g.guest_sessions, g.settings),
        e2b_filesystem_routes.routes(g.guest_sessions, g.files, g.settings),
        e2b_file_routes.routes(g.guest_sessions, g.files),
        e2b_code_routes.routes(g.guest_sessions, g.contexts),
        e2b_volume_routes.routes(g.volumes, g.volume_content, g.files, g.tokens),
        e2b_template_routes.routes(
            g.builds, g.registry, g.template_removal, g.tags, g.snapshots, g.template_files, g.tokens
        ),
        apps_routes.routes(
            g.app_catalog, g.apps, g.app_views, g.deploys, g.variables, g.app_removal, g.commands
        ),
        audit_routes.routes(g.audit_log),
        audit_admin_routes.routes(g.audit_log),
        audit_change_routes.routes(g.store),
        audit_witness_routes.routes(g.audit_log),
        console_routes.routes(g.console_sessions),
        console_sign_in_routes.routes(g.console_sessions, g.providers, g.sign_ins, g.terminals),
        *console.pages(g),
        databases_routes.routes(g.databases, g.grants),
        egress_routes.routes(
            g.policies, g.egress_advice, g.outcomes, g.sandbox_egress, g.catalog, g.orgs, g.authenticator
        ),
        evidence_routes.routes(g.evidence_reports),
        evidence_poam_routes.routes(g.audit_log),
        grants_routes.routes(g.access_grants),
        guests_ssh_routes.routes(g.commands),
        guests_console_routes.routes(g.access, g.metrics, g.settings),
        ingress_routes.routes(g.ports, g.signed_urls),
        secrets_routes.routes(g.vault),
        # /templates/builds comes before /templates/{name}.
        templates_build_routes.routes(g.settings.templates, g.builds, g.rebakes, g.template_removal),
        templates_routes.routes(g.registry, g.approvals, g.rollout, g.scans),
        templates_finding_routes.routes(g.registry, g.scans, g.findings, g.exposure),
        volumes_routes.routes(g.volumes),
        identity_routes.routes(g.api_keys, g.orgs, g.operators),
        sign_in_routes.routes(g.providers, g.people, g.terminals, g.workloads),
        identity_usage_routes.routes(g.orgs, g.usage),
        hosts_routes.routes(g.hosts, g.host_admin),
        hosts_health_routes.routes(g.hosts, g.jobs),
        keys_routes.routes(g.rotation),
        deletions_routes.routes(g.receipts, g.org_termination),
        sandboxes_snapshot_routes.routes(g.power, g.copies, g.snapshots, g.hooks),
        unsupported.routes(any_key),
    ]
    apps = partial(AppProxy, g.app_traffic, g.settings.ingress)
    refusal = partial(EarlyRefusal, g.rates)
    pages = console.error_pages(g)
    app = build_app(
        routers, [apps, g.port_names.wrap, g.port_proxy.wrap, refusal, pages], g.request_log, g.cutoff
    )
    generate = app.openapi
    app.openapi = cache(lambda: completed(generate()))  # type: ignore[method-assign]
    app.state.authenticator = g.authenticator
    return app


def server_of(g: Gateway, url: str) -> Server:
    server = Server([RequestBounds(g.cutoff)])
    _add_servicers(g, server.grpc, url)
    return server


def _add_servicers(g: Gateway, server: grpc.aio.Server, url: str) -> None:
    callers = Callers(g.authenticator, g.request_log)
    audit_pb2_grpc.add_AuditServiceServicer_to_server(AuditServicer(callers, g.audit_log), server)
    database_pb2_grpc.add_DatabaseServiceServicer_to_server(
        DatabaseServicer(callers, g.databases, g.grants), server
    )
    egress_pb2_grpc.add_EgressServiceServicer_to_server(
        EgressServicer(
            callers,
            g.authenticator,
            g.policies,
            g.sandbox_egress,
            g.egress_advice,
            g.outcomes,
            g.vault,
            g.catalog,
        ),
        server,
    )
    evidence_pb2_grpc.add_EvidenceServiceServicer_to_server(
        EvidenceServicer(callers, g.evidence_reports), server
    )
    generation_pb2_grpc.add_GenerationServiceServicer_to_server(
        GenerationServicer(callers, g.registry, g.approvals, g.rollout, g.scans, g.findings, g.exposure),
        server,
    )
    grant_pb2_grpc.add_GrantServiceServicer_to_server(GrantServicer(callers, g.access_grants), server)
    guest_pb2_grpc.add_CommandServiceServicer_to_server(CommandServicer(callers, g.commands), server)
    guest_pb2_grpc.add_FileServiceServicer_to_server(FileServicer(callers, g.files), server)
    metrics_pb2_grpc.add_MetricsServiceServicer_to_server(MetricsServicer(callers, g.metrics), server)
    port_pb2_grpc.add_PortServiceServicer_to_server(
        PortServicer(callers, g.ports, g.signed_urls, url), server
    )
    interpreter_pb2_grpc.add_InterpreterServiceServicer_to_server(
        InterpreterServicer(callers, g.contexts), server
    )
    template_pb2_grpc.add_TemplateServiceServicer_to_server(
        TemplateServicer(
            callers,
            g.settings.templates,
            g.registry,
            g.builds,
            g.approvals,
            g.rollout,
            g.template_removal,
            g.rebakes,
        ),
        server,
    )
    volume_pb2_grpc.add_VolumeServiceServicer_to_server(VolumeServicer(callers, g.volumes), server)
    identity_pb2_grpc.add_IdentityServiceServicer_to_server(
        IdentityServicer(callers, g.orgs, g.api_keys, g.usage), server
    )
    encryption_pb2_grpc.add_EncryptionServiceServicer_to_server(
        EncryptionServicer(callers, g.rotation), server
    )
    deletion_pb2_grpc.add_DeletionServiceServicer_to_server(
        DeletionServicer(callers, g.receipts, g.org_termination), server
    )
    sandbox_pb2_grpc.add_SandboxServiceServicer_to_server(
        SandboxServicer(callers, g.sandboxes, g.snapshots, g.power, g.copies, g.hooks, NewSandbox), server
    )
