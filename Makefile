SHELL := /bin/bash
.SHELLFLAGS := -eu -o pipefail -c
.NOTPARALLEL:
export PATH := $(CURDIR)/.venv/bin:$(PATH):/usr/sbin:/sbin:$(CURDIR)/.tools/bin
# The tests start some hundreds of Python programs, which should not each compile their modules.
unexport PYTHONDONTWRITEBYTECODE

PACKAGES := ca-certificates debian-archive-keyring e2fsprogs fuse3 iproute2 lz4 mmdebstrap nftables \
	python3-venv qemu-system-x86 skopeo squashfs-tools-ng
# The Node that comes with Playwright needs libatomic1.
TEST_PACKAGES := chromium cpio curl default-jdk-headless docker-registry dpkg-dev git libatomic1 nodejs \
	openssh-client postgresql rsync systemd
# Debian has none of these. Without micromamba, the tests that need one are skipped unless it is on the PATH.
TEST_TOOLS := actionlint buf kubernetes-helm minio-server osv-scanner
# A witness that is not ours. Its later releases need a newer Go.
TORCHWOOD := v0.6.1
WITNESS := /var/cache/stockade/test-tools/torchwood-$(TORCHWOOD)/litewitness
CLUSTER_PACKAGES := buildah catatonit containerd containernetworking-plugins iptables openssl procps runc
# The last release whose kubelet accepts cgroup v1 by default.
KUBERNETES := 1.34
CLUSTER_TOOLS := /var/cache/stockade/test-tools/kubernetes-$(KUBERNETES)
PIP := .venv/bin/python -m pip install --disable-pip-version-check --constraint constraints.txt
STEP := @tools/step.sh
EXTRAS := server,answers,mcp
GENERATED := protos/stockade_protos client/stockade/sync

.PHONY: run setup check test soak test-firecracker test-systemd test-kubernetes lint generate packages test-packages test-setup frameworks previews

run: packages .venv/runtime ## Set up, run an example in a microVM, print and verify its audit trail, and stop.
	$(STEP) 'Building the guest image' python -m stockade_guest.images build base
	@tools/demo.sh

setup: packages .venv/runtime ## Install the system packages and .venv, and build the images.
	stockade firecracker install --if-kvm
	$(STEP) 'Building the guest images' python -m stockade_guest.images build base code-interpreter

check: test-setup ## Lint, and every test that needs no guest.
	@$(MAKE) --no-print-directory lint
	python -m pytest --numprocesses 2 --dist loadgroup -m 'not soak and not guest' $(PYTEST_ARGS)

test: test-setup ## Every test but the long ones.
	python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

soak: test-setup previews ## The long tests.
	python -m stockade_guest.images build agent browser docker
	python -m pytest -m soak --timeout 3600 $(PYTEST_ARGS)

test-firecracker: test-setup ## The driver and system tests on the `firecracker` and `jailer` in FIRECRACKER_DIR.
	python -m tests.lab --firecracker-dir "$(FIRECRACKER_DIR)" $(PYTEST_ARGS)

test-systemd: test-setup ## The operator's guide, under real systemd in the lab host.
	python -m tests.lab.systemd --firecracker-dir "$(FIRECRACKER_DIR)"

test-kubernetes: packages .venv/dev test-packages $(CLUSTER_TOOLS)/bin/kubelet ## The Helm chart, on a cluster of one node.
	@tools/install_system_packages.sh $(CLUSTER_PACKAGES)
	$(STEP) 'Building the container images' python -m tests.kubernetes.images
	PATH=$$PATH:$(CLUSTER_TOOLS)/bin python -m pytest tests/kubernetes/in_cluster.py $(PYTEST_ARGS)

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

test-setup: setup .venv/dev test-packages frameworks
	$(STEP) 'Building the database image' python -m stockade_guest.images build postgres-15

frameworks: .frameworks/python/ready .frameworks/node/ready ## What tests/frameworks drives, which cannot share .venv's pins.

previews: .frameworks/node/ready .venv/runtime ## The web frameworks that the soak opens through a preview.
	$(STEP) 'Installing Django' $(PIP) --upgrade --no-deps --target .frameworks/django \
		--requirement tests/frameworks/previews/requirements.txt
	@[ ! -e $< ] || PATH=$(CURDIR)/$(<D)/bin:$$PATH tools/step.sh 'Installing Vite and Next.js' \
		npm ci --ignore-scripts --prefix tests/frameworks/previews

.frameworks/python/ready: tests/frameworks/requirements.txt pyproject.toml | .venv/runtime
	@/usr/bin/python3 -m venv --without-pip $(@D)
	$(STEP) 'Installing the agent frameworks' .venv/bin/python -m pip --python $(@D)/bin/python install \
		--disable-pip-version-check --no-compile --no-deps --requirement $< --editable .
	@touch $@

.frameworks/node/ready: examples/javascript/package-lock.json tests/sign_in/provider/package-lock.json
	@if command -v micromamba >/dev/null; then \
		tools/step.sh 'Installing Node 22' micromamba create --yes --prefix $(CURDIR)/$(@D) --channel conda-forge nodejs=22 && \
		PATH=$(CURDIR)/$(@D)/bin:$$PATH tools/step.sh 'Installing npm packages' \
			sh -ec 'for folder in $(^D); do npm ci --ignore-scripts --prefix $$folder; done' && touch $@; \
	else echo "micromamba is not installed, so the JavaScript tests are skipped."; fi

.venv/runtime: pyproject.toml constraints.txt
	$(STEP) 'Making .venv' /usr/bin/python3 -m venv .venv
	$(STEP) 'Installing Python packages' $(PIP) --editable '.[$(EXTRAS)]'
	@touch $@

.venv/dev: .venv/runtime
	$(STEP) 'Installing the development tools' $(PIP) --no-compile --editable '.[$(EXTRAS),dev]'
	@touch $@

$(WITNESS):
	@PATH=$$PATH:/usr/local/go/bin; if command -v go >/dev/null; then \
		CGO_ENABLED=0 GOBIN=$(@D) go install -gcflags='all=-N -l -dwarf=false' \
			filippo.io/torchwood/cmd/{witnessctl,litewitness}@$(TORCHWOOD); \
	else echo "Go is not installed, so the test against torchwood's witness is skipped."; fi

$(CLUSTER_TOOLS)/bin/kubelet:
	micromamba create --yes --quiet --prefix $(CLUSTER_TOOLS) --channel conda-forge \
		etcd kubernetes-client=$(KUBERNETES) kubernetes-server=$(KUBERNETES)

.tools/ready: Makefile
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge $(TEST_TOOLS) && touch $@; \
	else echo "micromamba is not installed, so $(TEST_TOOLS) are taken from the PATH if they are there."; fi
