from stockade_auditd.archive.publishing import Archive
from stockade_auditd.auditd import Auditd
from stockade_services.serving import Server


def install(auditd: Auditd, server: Server) -> None:
    auditd.tasks.every(auditd.settings.archive_seconds, Archive(auditd).update, name="archive")
