from stockade_gateway.wiring.daemon import daemon, other_process
from stockade_gateway.wiring.settings import Settings
from stockade_services.serving import run_daemon

if __name__ == "__main__":
    settings = Settings.load()
    run_daemon(settings, other_process if settings.process else daemon)
