"""Builds each of auditd's features, and names its servicer and its loops."""

from stockade_auditd.archive.checking import CHECK_SECONDS, ArchiveCheck
from stockade_auditd.archive.publishing import Archive
from stockade_auditd.auditd import Auditd
from stockade_auditd.configuration import record_configuration
from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.evidence.filing import Filing
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_auditd.poam.editing import Poam
from stockade_auditd.retention.expiry import expire
from stockade_auditd.rpc.evidence import EvidenceServicer
from stockade_auditd.rpc.ingest import IngestServicer
from stockade_auditd.rpc.log import LogServicer
from stockade_auditd.rpc.poam import PoamServicer
from stockade_auditd.rpc.retention import RetentionServicer
from stockade_auditd.rpc.webhooks import WebhookServicer
from stockade_auditd.rpc.witnesses import WitnessServicer
from stockade_auditd.webhooks.delivery import POLL_SECONDS, Courier
from stockade_auditd.webhooks.registry import Webhooks
from stockade_auditd.witnesses.witnesses import Witnesses
from stockade_protos.audit.v1.evidence_pb2_grpc import add_EvidenceServiceServicer_to_server
from stockade_protos.audit.v1.ingest_pb2_grpc import add_IngestServiceServicer_to_server
from stockade_protos.audit.v1.log_pb2_grpc import add_LogServiceServicer_to_server
from stockade_protos.audit.v1.poam_pb2_grpc import add_PoamServiceServicer_to_server
from stockade_protos.audit.v1.retention_pb2_grpc import add_RetentionServiceServicer_to_server
from stockade_protos.audit.v1.webhook_pb2_grpc import add_WebhookServiceServicer_to_server
from stockade_protos.audit.v1.witness_pb2_grpc import add_WitnessServiceServicer_to_server
from stockade_services.announcement import service_started
from stockade_services.serving import Server

FILING_SECONDS = 3600
STANDINGS_SECONDS = 30


async def wire(auditd: Auditd, server: Server) -> None:
    settings, tasks = auditd.settings, auditd.tasks
    evidence_settings = EvidenceSettings.load(settings.home)
    await record_configuration(auditd, evidence_settings.thresholds)
    tasks.spawn(auditd.appender.record(service_started(settings)), name="announce")

    add_IngestServiceServicer_to_server(IngestServicer(auditd.appender), server.grpc)
    add_LogServiceServicer_to_server(LogServicer(auditd), server.grpc)

    archive = Archive(auditd)
    auditd.notary.on_release = archive.note_release
    tasks.every(settings.archive_seconds, archive.update, name="archive")
    auditd.last_steps.append(archive.flush)
    tasks.every(CHECK_SECONDS, ArchiveCheck(auditd).run_daily, name="archive-check")

    witnesses = Witnesses(auditd)
    add_WitnessServiceServicer_to_server(WitnessServicer(auditd, witnesses), server.grpc)
    for submitter in witnesses.submitters:
        tasks.every(settings.witness_seconds, submitter.update, name="witness")

    add_RetentionServiceServicer_to_server(RetentionServicer(auditd), server.grpc)
    tasks.every(settings.expiry_seconds, lambda: expire(auditd), name="expiry")

    webhooks = Webhooks(auditd)
    add_WebhookServiceServicer_to_server(WebhookServicer(webhooks), server.grpc)
    seconds = min(POLL_SECONDS, settings.webhook_retry_seconds)
    tasks.every(seconds, Courier(auditd, webhooks).dispatch, name="webhooks", news=auditd.appender.appended)

    evidence = Evidence(auditd, evidence_settings)
    filing = Filing(auditd, evidence)
    add_EvidenceServiceServicer_to_server(EvidenceServicer(evidence, filing), server.grpc)
    add_PoamServiceServicer_to_server(PoamServicer(Poam(auditd, evidence), evidence), server.grpc)
    tasks.every(1, evidence.key_use.record_after_an_hour, name="key-use")
    tasks.every(STANDINGS_SECONDS, evidence.keep_standings, name="standings")
    if evidence_settings.file_monthly:
        tasks.every(FILING_SECONDS, filing.file_due, name="file-packs")
