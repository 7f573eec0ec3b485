from stockade_gateway.daemon import daemon
from stockade_gateway.features import load_settings
from stockade_services.serving import run_daemon

if __name__ == "__main__":
    run_daemon(load_settings(), daemon)
