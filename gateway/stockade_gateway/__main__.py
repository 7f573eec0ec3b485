import sys

if __name__ == "__main__":
    # structlog, httpx and Alembic load these for terminals whenever they are installed. They take 10 MiB.
    sys.modules["rich"] = sys.modules["pygments"] = None  # type: ignore[assignment]

    from stockade_gateway.wiring.daemon import daemon, other_process
    from stockade_gateway.wiring.settings import Settings
    from stockade_services.serving import run_daemon

    settings = Settings.load()
    run_daemon(settings, other_process if settings.process else daemon)
