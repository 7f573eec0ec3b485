SHELL := /bin/bash
.SHELLFLAGS := -eu -o pipefail -c
.NOTPARALLEL:
export PATH := $(CURDIR)/.venv/bin:$(PATH):/usr/sbin:/sbin:$(CURDIR)/.tools/bin
# The tests start some hundreds of Python programs, which should not each compile their modules.
unexport PYTHONDONTWRITEBYTECODE

PACKAGES := ca-certificates debian-archive-keyring e2fsprogs fuse3 iproute2 lz4 mmdebstrap nftables \
	python3-venv qemu-system-x86 skopeo squashfs-tools-ng
TEST_PACKAGES := chromium cpio curl docker-registry dpkg-dev git nodejs openssh-client postgresql systemd
# Debian has none of these. Without micromamba, the tests that need one are skipped unless it is on the PATH.
TEST_TOOLS := actionlint buf minio-server osv-scanner
# A witness that is not ours. Its later releases need a newer Go.
TORCHWOOD := v0.6.1
WITNESS := /var/cache/stockade/test-tools/torchwood-$(TORCHWOOD)/litewitness
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
GENERATED := protos/stockade_protos client/stockade/sync

.PHONY: run setup check test soak test-firecracker test-systemd lint generate packages test-packages test-setup

run: packages .venv/runtime ## Set up, run an example in a microVM, print and verify its audit trail, and stop.
	@tools/demo.sh

setup: packages .venv/runtime ## Install the system packages and .venv, and build the images.
	stockade firecracker install --if-kvm
	python -m stockade_guest.images build base code-interpreter

check: test-setup ## Lint, and every test that needs no guest.
	@$(MAKE) --no-print-directory lint
	python -m pytest --numprocesses 2 --dist loadgroup -m 'not soak and not guest' $(PYTEST_ARGS)

test: test-setup ## Every test but the long ones.
	python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

soak: test-setup ## The long tests.
	python -m stockade_guest.images build agent browser postgres-15
	python -m pytest -m soak --timeout 3600 $(PYTEST_ARGS)

test-firecracker: test-setup ## The driver and system tests on the `firecracker` and `jailer` in FIRECRACKER_DIR.
	python -m tests.lab --firecracker-dir "$(FIRECRACKER_DIR)" $(PYTEST_ARGS)

test-systemd: test-setup ## The operator's guide, under real systemd in the lab host.
	python -m tests.lab.systemd --firecracker-dir "$(FIRECRACKER_DIR)"

lint: packages .venv/dev .tools/ready ## Style, types, import rules and contracts, and that generated code is fresh.
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	cd protos && buf lint
	@digest() { find $(GENERATED) -name '*.py*' ! -name '*.pyc' | sort | xargs sha256sum; }; \
	before=$$(digest); $(MAKE) --silent generate; diff <(echo "$$before") <(digest) || \
	{ echo 'Generated code was stale. Commit what `make generate` wrote.' >&2; exit 1; }

generate: .venv/dev ## The code for the contracts, and the blocking SDK.
	python tools/generate_protos.py
	python tools/generate_sync.py

packages:
	@tools/install_system_packages.sh $(PACKAGES)

test-packages: .tools/ready $(WITNESS)
	@tools/install_system_packages.sh $(TEST_PACKAGES)

test-setup: setup .venv/dev test-packages

.venv/runtime: pyproject.toml constraints.txt
	/usr/bin/python3 -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/dev: .venv/runtime
	$(PIP) --no-compile --editable '.[dev]'
	@touch $@

$(WITNESS):
	@PATH=$$PATH:/usr/local/go/bin; if command -v go >/dev/null; then \
		CGO_ENABLED=0 GOBIN=$(@D) go install -gcflags='all=-N -l -dwarf=false' \
			filippo.io/torchwood/cmd/{witnessctl,litewitness}@$(TORCHWOOD); \
	else echo "Go is not installed, so the test against torchwood's witness is skipped."; fi

.tools/ready: Makefile
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge $(TEST_TOOLS) && touch $@; \
	else echo "micromamba is not installed, so $(TEST_TOOLS) are taken from the PATH if they are there."; fi
