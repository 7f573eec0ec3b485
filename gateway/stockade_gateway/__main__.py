from stockade_gateway.wiring.daemon import daemon
from stockade_gateway.wiring.settings import Settings
from stockade_services.serving import run_daemon

if __name__ == "__main__":
    run_daemon(Settings.load(), daemon)
