from stockade_auditd.archive.publishing import Archive
from stockade_auditd.auditd import Auditd
from stockade_services.serving import Server


def install(auditd: Auditd, server: Server) -> None:
    archive = Archive(auditd)
    auditd.notary.on_release = archive.note_release
    auditd.tasks.every(auditd.settings.archive_seconds, archive.update, name="archive")
    auditd.last_steps.append(archive.flush)
