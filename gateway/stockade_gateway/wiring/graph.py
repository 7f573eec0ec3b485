"""Builds every use case of the gateway, from the lowest layer up."""

from stockade_gateway.apps.catalog import AppCatalog, apps_named
from stockade_gateway.apps.deployment import Deployment
from stockade_gateway.apps.deploys import Deploys
from stockade_gateway.apps.lifecycle import Apps
from stockade_gateway.apps.proxy import Traffic
from stockade_gateway.apps.removal import APP_MACHINES, AppDeletionSteps, AppRemoval
from stockade_gateway.apps.replay import AppReplay
from stockade_gateway.apps.supervisor import AppSupervisor
from stockade_gateway.apps.variables import Variables
from stockade_gateway.apps.views import AppViews
from stockade_gateway.audit.log import AuditLog
from stockade_gateway.console.replay import ConsoleReplay
from stockade_gateway.console.sessions import ConsoleSessions
from stockade_gateway.core.advisory_locks import AdvisoryLocks
from stockade_gateway.core.cutoff import Cutoff
from stockade_gateway.core.jobs import Jobs
from stockade_gateway.core.locks import Locks
from stockade_gateway.core.peers import Peers
from stockade_gateway.core.relay import Relay
from stockade_gateway.core.store import Store
from stockade_gateway.databases.archive import Archive
from stockade_gateway.databases.catalog import DatabaseCatalog, databases_named
from stockade_gateway.databases.credentials import Credentials
from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.databases.listener import Listener
from stockade_gateway.databases.machines import Machines
from stockade_gateway.databases.relays import Relays
from stockade_gateway.databases.removal import MACHINES, DatabaseRemoval
from stockade_gateway.databases.replay import DatabaseReplay
from stockade_gateway.databases.restore_tests import RestoreTests
from stockade_gateway.databases.server import Servers
from stockade_gateway.databases.sessions import Sessions
from stockade_gateway.databases.supervisor import DatabaseSupervisor
from stockade_gateway.databases.usage import METER as DATABASE_METER
from stockade_gateway.deletions.completion import Completion
from stockade_gateway.deletions.receipts import Receipts
from stockade_gateway.deletions.removers import Removers
from stockade_gateway.deletions.requests import Deletions
from stockade_gateway.deletions.termination import RESOURCES, OrgTermination
from stockade_gateway.e2b.hook import E2bHook
from stockade_gateway.e2b.ports import PortNames
from stockade_gateway.e2b.replay import E2bReplay
from stockade_gateway.e2b.sessions import GuestSessions
from stockade_gateway.e2b.template_files import TemplateFiles
from stockade_gateway.e2b.tokens import Tokens
from stockade_gateway.e2b.volume_content import VolumeContent
from stockade_gateway.egress.advice import EgressAdvice
from stockade_gateway.egress.delivery import PolicyDelivery
from stockade_gateway.egress.model import EGRESS_CHOICE
from stockade_gateway.egress.outcomes import Outcomes
from stockade_gateway.egress.policies import Policies
from stockade_gateway.egress.replay import EgressReplay
from stockade_gateway.egress.sandboxes import SandboxEgress
from stockade_gateway.evidence.reports import EvidenceReports
from stockade_gateway.grants.administration import AccessGrants
from stockade_gateway.grants.checks import GrantChecks
from stockade_gateway.grants.directory import Directory
from stockade_gateway.grants.rows import hand_over
from stockade_gateway.guests.commands import Commands
from stockade_gateway.guests.files import Files
from stockade_gateway.guests.folders import Folders
from stockade_gateway.guests.metrics import Metrics
from stockade_gateway.hosts.administration import HostAdministration
from stockade_gateway.hosts.registry import Hosts
from stockade_gateway.hosts.replay import HostReplay
from stockade_gateway.http.requests import RequestLog
from stockade_gateway.identity.api_keys import ApiKeys
from stockade_gateway.identity.authentication import Authenticator
from stockade_gateway.identity.grantees import keys_named, people_named
from stockade_gateway.identity.operators import Operators
from stockade_gateway.identity.orgs import Orgs
from stockade_gateway.identity.people import People
from stockade_gateway.identity.people_replay import PeopleReplay
from stockade_gateway.identity.rates import Rates
from stockade_gateway.identity.replay import IdentityReplay
from stockade_gateway.identity.usage import Usage
from stockade_gateway.ingress.forwarding import Forwarding
from stockade_gateway.ingress.ports import Ports
from stockade_gateway.ingress.proxy import PortProxy
from stockade_gateway.ingress.signed_urls import SignedUrls
from stockade_gateway.interpreter.contexts import Contexts
from stockade_gateway.keys.keyring import Keyring
from stockade_gateway.keys.replay import KeyReplay
from stockade_gateway.keys.roots import Roots
from stockade_gateway.keys.rotation import Rotation
from stockade_gateway.restores.replay import Replay
from stockade_gateway.sandboxes.access import Access
from stockade_gateway.sandboxes.catalog import Catalog
from stockade_gateway.sandboxes.copies import Copies
from stockade_gateway.sandboxes.draining import Draining
from stockade_gateway.sandboxes.entry import Entry
from stockade_gateway.sandboxes.expiry import Expiry
from stockade_gateway.sandboxes.history import History
from stockade_gateway.sandboxes.hooks import Hooks
from stockade_gateway.sandboxes.launcher import Launcher
from stockade_gateway.sandboxes.ledger import Ledger
from stockade_gateway.sandboxes.lifecycle import Sandboxes
from stockade_gateway.sandboxes.power import Power
from stockade_gateway.sandboxes.reconciler import Reconciler
from stockade_gateway.sandboxes.removal import Removal
from stockade_gateway.sandboxes.replay import SandboxReplay
from stockade_gateway.sandboxes.reports import Reports
from stockade_gateway.sandboxes.sizes import SizeHook
from stockade_gateway.sandboxes.snapshots import Snapshots
from stockade_gateway.sandboxes.termination import Termination
from stockade_gateway.sandboxes.usage import METER as SANDBOX_METER
from stockade_gateway.secrets.injection import Injection
from stockade_gateway.secrets.own import OwnSecrets
from stockade_gateway.secrets.replay import SecretReplay
from stockade_gateway.secrets.vault import Vault, secrets_named
from stockade_gateway.sign_in.issuers import Issuers
from stockade_gateway.sign_in.providers import Providers
from stockade_gateway.sign_in.replay import SignInReplay
from stockade_gateway.sign_in.sessions import SignIns
from stockade_gateway.sign_in.terminals import Terminals
from stockade_gateway.sign_in.vouching import Vouching
from stockade_gateway.sign_in.workloads import Workloads, workloads_named
from stockade_gateway.templates.approvals import Approvals
from stockade_gateway.templates.building.builder import ImageBuilder
from stockade_gateway.templates.builds import Builds
from stockade_gateway.templates.exposure import Exposure
from stockade_gateway.templates.findings import Findings
from stockade_gateway.templates.first_use import FirstUse
from stockade_gateway.templates.hook import ImageHook
from stockade_gateway.templates.intake import Intake
from stockade_gateway.templates.rebakes import Rebakes
from stockade_gateway.templates.registry import Registry
from stockade_gateway.templates.removal import TemplateRemoval
from stockade_gateway.templates.replay import TemplateReplay
from stockade_gateway.templates.rollout import Rollout
from stockade_gateway.templates.scans import Scans
from stockade_gateway.templates.signer import Signer
from stockade_gateway.templates.storage import ImageStorage
from stockade_gateway.templates.tags import Tags
from stockade_gateway.templates.usage import METER as TEMPLATE_METER
from stockade_gateway.volumes.attachments import Attachments
from stockade_gateway.volumes.catalog import VolumeCatalog
from stockade_gateway.volumes.checkpoints import Checkpoints
from stockade_gateway.volumes.hook import VolumeHook
from stockade_gateway.volumes.host_copies import HostCopies
from stockade_gateway.volumes.lifecycle import HOST_COPIES, Volumes
from stockade_gateway.volumes.replay import VolumeReplay
from stockade_gateway.volumes.states import VolumeStates
from stockade_gateway.volumes.usage import METER as VOLUME_METER
from stockade_gateway.volumes.usage import Room
from stockade_gateway.wiring.settings import Settings
from stockade_services.tasks import Tasks


class Gateway:
    """Only the wiring and tests hold one. Everything else is handed just what it needs."""

    def __init__(self, settings: Settings, store: Store, peers: Peers) -> None:
        self.settings, self.store = settings, store
        self.tasks = tasks = Tasks()
        self.hooks = hooks = Hooks()
        self.advisory_locks = AdvisoryLocks(store.engine)
        self.jobs = Jobs(store, settings)
        self.relay = Relay(store, peers)
        self.locks = locks = Locks(self.advisory_locks, tasks)

        self.request_log = RequestLog(store)
        self.cutoff = Cutoff()

        self.catalog = catalog = Catalog(store)

        self.operators = Operators(store, self.relay, catalog)
        self.orgs = orgs = Orgs(store, settings)
        self.usage = Usage(store, [SANDBOX_METER, VOLUME_METER, TEMPLATE_METER, DATABASE_METER])
        self.rates = Rates(store)
        self.authenticator = Authenticator(store, self.relay, self.rates)
        self.api_keys = ApiKeys(store, hand_over)
        self.people = people = People(store)

        directory = Directory(
            {"secret": secrets_named, "database": databases_named, "app": apps_named},
            {"key": keys_named, "person": people_named, "workload": workloads_named},
        )
        self.grant_checks = checks = GrantChecks(store, self.authenticator, directory)
        self.entry = entry = Entry(catalog, checks, hooks)

        self.audit_log = AuditLog(peers, self.relay, self.authenticator, orgs)

        self.evidence_reports = EvidenceReports(self.audit_log, peers)

        self.roots = Roots(settings.keys, settings.home)
        self.keyring = keyring = Keyring(store, self.roots)
        self.rotation = Rotation(store, keyring, self.roots)

        self.hosts = hosts = Hosts(store, settings, peers, tasks, orgs)
        self.host_admin = HostAdministration(store, settings, peers, hosts, orgs, catalog)

        self.deletions = deletions = Deletions(keyring, settings.deletions)
        self.receipts = Receipts(store)

        self.issuers = Issuers(settings.home)
        self.providers = Providers(store, settings.sign_in, keyring, self.issuers, people)
        self.sign_ins = SignIns(store, settings.sign_in, self.authenticator, orgs, people, self.providers)
        self.vouching = Vouching(store, settings.sign_in, orgs, people, self.providers)
        self.terminals = Terminals(store, self.authenticator)
        self.workloads = Workloads(store, self.authenticator, orgs, self.issuers)

        self.ledger = Ledger(store, settings, orgs)
        self.sandbox_removal = Removal(store, locks, orgs, hosts, deletions, catalog, self.ledger, hooks)
        self.snapshots = snapshots = Snapshots(
            store, locks, keyring, deletions, self.ledger, hooks, self.usage
        )
        self.sandbox_termination = Termination(store, catalog, self.sandbox_removal, snapshots)
        self.history = History(store)
        self.launcher = Launcher(store, orgs, hosts, self.ledger, self.sandbox_removal, hooks, self.usage)
        self.power = Power(
            locks, orgs, hosts, catalog, self.ledger, self.sandbox_removal, self.launcher, snapshots, entry
        )
        self.draining = Draining(settings, orgs, hosts, catalog, self.power)
        self.snapshot_expiry = Expiry(orgs, snapshots)
        self.access = access = Access(catalog, locks, self.power, hosts, entry)
        self.sandboxes = sandboxes = Sandboxes(
            store,
            locks,
            orgs,
            hosts,
            catalog,
            self.ledger,
            self.sandbox_removal,
            self.launcher,
            snapshots,
            access,
            entry,
        )
        self.copies = Copies(
            store, locks, orgs, hosts, catalog, self.sandbox_removal, self.launcher, snapshots, access
        )
        self.host_reports = Reports(tasks, locks, orgs, catalog, self.ledger, self.power)
        self.reconciler = Reconciler(
            store,
            settings,
            locks,
            orgs,
            hosts,
            self.host_admin,
            catalog,
            self.ledger,
            self.sandbox_removal,
            snapshots,
            self.host_reports,
        )

        self.commands = Commands(access, tasks)
        self.files = Files(access)
        self.folders = Folders(store, self.commands, self.files)
        self.metrics = Metrics(catalog, hosts)

        self.injection = Injection(store, keyring)

        self.volume_room = Room(orgs, hosts, self.usage)
        self.volume_catalog = VolumeCatalog(store)
        states = VolumeStates(deletions)
        self.attachments = Attachments(
            settings.volumes, locks, orgs, hosts, keyring, states, catalog, sandboxes, self.volume_catalog
        )
        self.volumes = Volumes(
            store,
            settings.volumes,
            locks,
            keyring,
            deletions,
            catalog,
            access,
            self.volume_catalog,
            self.attachments,
            self.volume_room,
        )
        self.checkpoints = Checkpoints(
            settings.volumes, orgs, hosts, keyring, self.volume_catalog, self.attachments, states
        )
        self.host_copies = HostCopies(tasks, orgs, hosts, self.volume_catalog, self.attachments)
        self.volume_hook = VolumeHook(orgs, self.volume_catalog, self.attachments)

        self.ports = Ports(store, access, settings.ingress)
        self.forwarding = Forwarding(self.ports, settings.ingress)
        self.signed_urls = SignedUrls(
            store, entry, keyring, self.api_keys, self.authenticator, orgs, settings.ingress
        )
        self.port_proxy = PortProxy(self.forwarding, self.signed_urls, self.authenticator, settings.ingress)

        self.contexts = Contexts(access)

        self.delivery = PolicyDelivery(store, orgs, hosts, catalog, sandboxes, self.injection)
        self.policies = Policies(store, catalog, self.delivery)
        self.sandbox_egress = SandboxEgress(
            store, locks, catalog, entry, checks, self.policies, self.delivery, self.injection
        )

        self.vault = Vault(store, keyring, deletions, self.delivery)
        self.access_grants = AccessGrants(store, directory, self.delivery)
        self.own_secrets = OwnSecrets(
            store, locks, orgs, keyring, deletions, catalog, entry, sandboxes, self.delivery
        )

        self.egress_advice = EgressAdvice(
            store, settings.home, peers, catalog, self.policies, self.sandbox_egress
        )

        self.outcomes = Outcomes(catalog, self.policies, self.audit_log)

        self.image_storage = ImageStorage(settings, peers, keyring)
        self.registry = registry = Registry(store, self.image_storage)
        self.image_builder = ImageBuilder(
            store,
            settings.templates,
            settings.home,
            orgs,
            sandboxes,
            access,
            registry,
            self.image_storage,
            EGRESS_CHOICE,
        )
        self.approvals = Approvals(store, settings.templates, orgs, registry)
        self.findings = Findings(store, self.approvals)
        self.signer = Signer(settings.templates, settings.home)
        self.scans = Scans(store, settings.templates, settings.home, orgs, registry, self.approvals, hosts)
        self.tags = Tags(store, registry)
        self.rollout = Rollout(
            store, locks, settings.templates, orgs, hosts, registry, self.approvals, self.tags
        )
        self.intake = Intake(
            store, registry, self.image_storage, self.signer, self.scans, self.approvals, self.rollout
        )
        self.builds = Builds(
            store,
            settings.templates,
            settings,
            locks,
            tasks,
            orgs,
            registry,
            self.image_builder,
            self.intake,
            self.rollout,
            self.usage,
        )
        self.template_removal = TemplateRemoval(
            store, settings.templates, orgs, hosts, deletions, self.history, registry
        )
        first_use = FirstUse(settings.templates, registry, self.builds)
        self.image_hook = ImageHook(hosts, registry, self.image_storage, first_use)
        self.rebakes = Rebakes(store, settings.templates, orgs, registry, self.image_storage, self.builds)
        self.exposure = Exposure(store, self.history)

        app_deletion_steps = AppDeletionSteps()
        self.app_catalog = AppCatalog(store, checks)
        self.app_traffic = Traffic(orgs, self.authenticator, self.forwarding, self.app_catalog, catalog)
        self.app_removal = AppRemoval(
            settings.apps,
            self.jobs,
            orgs,
            deletions,
            self.receipts,
            sandboxes,
            snapshots,
            self.app_catalog,
            self.app_traffic,
            app_deletion_steps,
        )
        self.apps = Apps(store, settings.apps, first_use, self.sandbox_egress, self.app_catalog)
        self.variables = Variables(store, keyring, deletions, self.app_catalog)
        self.app_views = AppViews(settings.ingress, catalog, self.app_catalog, self.variables)
        self.deploys = Deploys(store, self.app_catalog, self.sandbox_egress)
        self.deployment = Deployment(
            settings.apps,
            orgs,
            sandboxes,
            snapshots,
            self.copies,
            self.policies,
            self.commands,
            self.files,
            self.ports,
            self.app_catalog,
            self.apps,
            self.variables,
        )
        self.app_supervisor = AppSupervisor(
            store, settings.apps, orgs, hosts, catalog, sandboxes, self.app_catalog, self.deployment
        )

        self.database_catalog = DatabaseCatalog(store, checks)
        self.database_servers = Servers(self.commands, self.files)
        self.archive = Archive(
            store, settings.databases, locks, hosts, keyring, deletions, self.database_catalog
        )
        self.credentials = Credentials(locks, keyring, self.database_catalog)
        self.database_sessions = Sessions(store, orgs, access, self.database_catalog)
        self.database_listener = Listener(settings, settings.databases, self.database_sessions)
        self.database_machines = Machines(
            settings.databases,
            keyring,
            sandboxes,
            self.volumes,
            self.database_catalog,
            self.database_servers,
            self.archive,
            self.credentials,
        )
        self.database_removal = DatabaseRemoval(
            self.jobs,
            deletions,
            self.receipts,
            sandboxes,
            self.volumes,
            self.database_catalog,
            self.database_machines,
        )
        self.restore_tests = RestoreTests(
            settings.databases, deletions, self.database_catalog, self.database_removal
        )
        self.databases = Databases(
            store,
            settings.databases,
            orgs,
            catalog,
            self.volumes,
            first_use,
            self.database_catalog,
            self.database_servers,
            self.archive,
            self.credentials,
            self.database_listener,
            self.restore_tests,
            self.database_removal,
            self.volume_room,
        )
        self.database_relays = Relays(store, tasks, orgs, hosts, catalog, self.database_sessions)
        self.grants = Grants(
            store,
            locks,
            access,
            sandboxes,
            self.app_catalog,
            self.database_catalog,
            self.credentials,
            self.database_relays,
        )
        app_deletion_steps.append(self.grants.forget)
        self.database_supervisor = DatabaseSupervisor(
            settings.databases,
            orgs,
            catalog,
            self.power,
            self.database_catalog,
            self.database_servers,
            self.archive,
            self.credentials,
            self.database_machines,
            self.restore_tests,
        )

        self.console_sessions = ConsoleSessions(store, self.authenticator, people, self.providers)

        self.tokens = Tokens(store, keyring, orgs, self.authenticator)
        self.guest_sessions = GuestSessions(self.tokens, self.authenticator, access)
        self.volume_content = VolumeContent(locks, orgs, sandboxes, self.volumes, self.commands, self.files)
        self.template_files = TemplateFiles(
            store,
            orgs,
            self.tokens,
            deletions,
            self.image_storage,
            self.builds,
            settings.templates,
            self.usage,
        )
        self.port_names = PortNames(self.tokens, self.guest_sessions, self.forwarding, settings.ingress)
        self.e2b_hook = E2bHook(store, orgs, catalog, self.volumes)

        hooks += [
            self.app_supervisor,
            self.grants,
            self.e2b_hook,
            self.own_secrets,
            self.sandbox_egress,
            self.image_hook,
            SizeHook(),
            self.volume_hook,
        ]
        termination_steps = [
            self.sandbox_termination.forget_org,
            self.app_removal.forget_org,
            self.database_removal.delete_all,
            self.template_files.shred,
            self.policies.forget_org,
            self.vault.forget_org,
            self.access_grants.forget_org,
            self.providers.forget_org,
            self.workloads.forget_org,
            self.template_removal.forget_org,
            self.volumes.delete_of,
        ]
        self.org_termination = OrgTermination(store, orgs, deletions, self.receipts, termination_steps)
        removers = Removers(hosts, keyring).by_type() | {
            RESOURCES: self.org_termination.remove_resources,
            APP_MACHINES: self.app_removal.remove_machines,
            MACHINES: self.database_removal.remove_machines,
            HOST_COPIES: self.host_copies.remove,
        }
        self.deletion_completion = Completion(store, keyring, settings.deletions, removers)
        replayers = [
            self.org_termination,
            IdentityReplay(store, self.operators, settings),
            PeopleReplay(store, people),
            SignInReplay(store, orgs),
            HostReplay(store, settings, orgs),
            KeyReplay(keyring, self.roots, self.rotation),
            SandboxReplay(store, self.ledger, snapshots),
            AppReplay(self.app_catalog, self.variables, self.app_removal),
            ConsoleReplay(store),
            DatabaseReplay(
                store, catalog, sandboxes, self.database_catalog, self.credentials, self.database_removal
            ),
            E2bReplay(orgs, self.template_files),
            EgressReplay(store, orgs, catalog, sandboxes, self.delivery),
            self.own_secrets,
            SecretReplay(store, orgs, self.vault),
            self.access_grants,
            TemplateReplay(store, registry, self.approvals, self.template_removal),
            VolumeReplay(store, self.volume_catalog, self.volumes),
        ]
        self.replay = Replay(store, self.relay, peers, settings.home, orgs, replayers)
