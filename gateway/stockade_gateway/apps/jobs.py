"""The work that follows a change to an app."""

from stockade_gateway.core.change import Job


class RunDeploys(Job, name="run_deploys"):
    app_id: str


class SuperviseApp(Job, name="supervise_app"):
    app_id: str


class TidyApp(Job, name="tidy_app"):
    app_id: str


class DeleteApp(Job, name="delete_app"):
    """Only an upgrade queues it, for a deletion that the earlier release had begun."""

    app_id: str
    asked_by: str


def jobs_of(app_id: str) -> tuple[Job, ...]:
    return RunDeploys(app_id=app_id), SuperviseApp(app_id=app_id), TidyApp(app_id=app_id)
